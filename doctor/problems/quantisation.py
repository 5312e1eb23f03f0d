"""Quantised checkpoints, and the packages that run them."""

from __future__ import annotations

from dataclasses import replace

from doctor.facts.finding import Finding
from doctor.facts.known_packages import distribution_meant
from doctor.problems.case import Case
from doctor.problems.gpu.route import has_nvidia, lacks_cuda_or_rocm, nvidia_fault, ran_elsewhere, seen_host
from doctor.problems.problem import (
    ABSENT,
    FAILED,
    NEEDED,
    UNSUPPORTED,
    Problem,
    Weight,
    Wording,
    hint,
    raised_in,
)
from doctor.problems.stack import keeping_torch, older, quantization, torch_version

CONVERT_ADVICE = (
    "`llmdoctor convert MODEL DIR` unpacks it into a plain checkpoint that needs no extra package"
)
_RAGGED = "This FP8 checkpoint has tensors that transformers cannot expand on a CPU."
_BITSANDBYTES = ("bitsandbytes", "load_in_4bit", "load_in_8bit", "quantizer_bnb")
_BACKENDS = (
    "{auto_gptq|auto-gptq|gptqmodel|autoawq|awq|awq_ext|awq_inference_engine|exllamav2|exllama|exllamav2_kernels"
    "|exllama_kernels|compressed_tensors|compressed-tensors|hqq|aqlm|quant_cuda|gptq_for_llama|optimum.gptq}"
)


def cpu_route(case: Case) -> Finding:
    """How this format runs on a CPU."""
    if case.log.has("scale grid"):
        return case.finding(
            _RAGGED, f"{CONVERT_ADVICE}, at twice the size. Upgrading transformers does not help."
        )
    if case.log.has("FP8"):
        least = quantization("fp8")["transformers"]
        return case.finding(
            "The checkpoint is FP8, which this transformers runs only on a GPU.",
            "On a CPU it must be expanded to bfloat16, at twice its size in RAM: about 1.3 TB for "
            "DeepSeek-V3. `llmdoctor model MODEL` says whether it fits, and which GGUF copy does. If it "
            f"fits, {CONVERT_ADVICE}. transformers {least} and later expand some FP8 models as they "
            "load, but not DeepSeek-V3 or R1. "
            '`device_map="cpu"` changes nothing.',
        )
    if case.log.has("exllama"):
        return case.finding(
            "The checkpoint is GPTQ, and its ExLlama kernels run only on a GPU.",
            f"With no GPU, a GGUF copy of the model is fastest, or {CONVERT_ADVICE}. To keep this "
            "environment and these files, turn the kernels off as below, at about a seventh of the plain "
            "model's speed.",
            code=[
                "from transformers import GPTQConfig",
                "model = AutoModelForCausalLM.from_pretrained(name, torch_dtype=torch.float32, "
                'device_map="cpu",',
                "    quantization_config=GPTQConfig(bits=4, use_exllama=False))  # the checkpoint's own bits",
            ],
        )
    if case.log.has(*_BITSANDBYTES):
        return case.finding(
            "This bitsandbytes or transformers quantises only on a CUDA GPU.",
            "Remove `load_in_4bit`, `load_in_8bit` and `quantization_config`, and load a plain "
            "checkpoint; or use a GGUF copy, which is far faster on a CPU. Installing the same bitsandbytes "
            "again changes nothing.",
        )
    return case.finding()


def _needs_gpu(case: Case) -> Finding:
    host = seen_host(case)
    if host and has_nvidia(host):
        fix = (
            "Put the whole model on the card. If it does not fit there, use a GGUF copy, which can be split."
        )
        on_card = case.finding(
            "Part of the quantised model is on the CPU.",
            fix,
            code=['model = AutoModelForCausalLM.from_pretrained(name, device_map="cuda:0")'],
        )
        if case.environment and case.clue.says("no gpu", "gpu is required"):
            on_card = ran_elsewhere(
                case, "The program's torch saw no GPU, although this environment's suits the card."
            )
        return nvidia_fault(case, host) or on_card
    return replace(cpu_route(case), confirmed=True if host and lacks_cuda_or_rocm(case) else None)


def _gptqmodel(case: Case) -> str:
    from doctor.planner.back_ends import back_end_for

    torch, python = torch_version(case), case.environment.version if case.environment else None
    found = back_end_for("gptqmodel", torch=torch, python=python, host=case.host)
    return found.requirement if torch and not found.unmet else "gptqmodel"


def _backend(case: Case) -> Finding:
    clue = case.clue
    if clue.says(
        "extension not installed",
        "kernels are not",
        "kernel is not installed",
        "kernels could not",
        "c++/cuda dependencies",
        "autogptq_cuda",
        "_ext is not defined",
    ):
        if lacks_cuda_or_rocm(case):
            summary = "The checkpoint's fast kernels need a GPU, and this machine has none that they can use."
            return case.finding(summary, confirmed=True if case.host else None, problem="quant-needs-gpu")
        fix = (
            "Reinstall auto-gptq or autoawq in a build that matches torch and its CUDA, or from source; or "
            "move to gptqmodel and a current transformers. With no NVIDIA card, use a plain or a GGUF model."
        )
        return case.finding("The quantisation package was installed without its CUDA kernels.", fix)
    if clue.says("gptq", "quantizeconfig", "awq"):
        awq = clue.says("awq")
        packages = [_gptqmodel(case)] if awq else ["optimum", _gptqmodel(case)]
        old = older(case.installed("transformers"), quantization("awq" if awq else "gptq")["transformers"])
        if old or clue.says("auto-awq", "autoawq", "named awq", "named auto_gptq", ": auto-gptq is required"):
            name = "autoawq" if awq else "auto-gptq"
            fix = (
                f"This code asks for {name}, which is no longer maintained and needs an NVIDIA card. "
                f"Anywhere else, {CONVERT_ADVICE}."
            )
            commands = (
                []
                if lacks_cuda_or_rocm(case)
                else [keeping_torch(case, *([name] if awq else ["optimum", name]))]
            )
            return case.finding(
                f"The checkpoint needs {name}.", fix, commands, culprits=[name], confirmed=case.lacks(name)
            )
        both = (
            ""
            if awq
            else "GPTQ needs both: with optimum alone, the next error is about gptqmodel or QuantizeConfig. "
        )
        names = [package.partition("=")[0] for package in packages]
        lacking = [name for name in names if case.lacks(name)]
        return case.finding(
            f"The checkpoint is {'AWQ' if awq else 'GPTQ'}, and needs {' and '.join(names)}.",
            f"{both}Installing gptqmodel needs a C compiler. Without one, {CONVERT_ADVICE}.",
            [keeping_torch(case, *packages, "accelerate")],
            culprits=lacking or names,
            confirmed=bool(lacking) if case.environment else None,
        )
    package = "kernels" if clue.says("mxfp4", "kernels") else distribution_meant(case.fact("package"))
    if not package:
        return case.finding()
    commands = [keeping_torch(case, package, "accelerate", upgrade=True)]
    return case.finding(
        f"This quantisation needs {package}.",
        commands=commands,
        culprits=[package],
        confirmed=case.lacks(package) or None,
    )


def _bitsandbytes(case: Case) -> Finding:
    host = seen_host(case)
    if case.lacks("bitsandbytes") and case.clue.says("pip install"):
        commands = [keeping_torch(case, "bitsandbytes", "accelerate")]
        if not lacks_cuda_or_rocm(case):
            return case.finding(
                "bitsandbytes is not installed.",
                "Install it.",
                commands,
                culprits=["bitsandbytes"],
                confirmed=True,
            )
    upgrade = [keeping_torch(case, "bitsandbytes", upgrade=True)]
    if case.clue.says("triton.ops"):  # it fails on import, whatever the machine
        summary = "This bitsandbytes imports a part of Triton that later releases have dropped."
        return case.finding(summary, "Upgrade bitsandbytes.", upgrade, culprits=["bitsandbytes"])
    if lacks_cuda_or_rocm(case):
        summary = "bitsandbytes is asked for CUDA, which this machine does not have."
        return replace(
            cpu_route(case), summary=summary, confirmed=True if host else None, culprits=("bitsandbytes",)
        )
    fault = nvidia_fault(case, host) if host and has_nvidia(host) else None
    return fault or case.finding(commands=upgrade, culprits=["bitsandbytes"])


PROBLEMS = [
    Problem(
        "quant-needs-gpu",
        "The checkpoint is quantised in a way that these packages run only on a GPU.",
        "FP8, GPTQ, AWQ and bitsandbytes kernels were written for GPUs. Older releases refuse such a "
        "model when torch sees none, or when part of the model is placed on the CPU.",
        f"With no GPU, use a GGUF copy of the model; for FP8, GPTQ and AWQ, {CONVERT_ADVICE}. `llmdoctor "
        "model MODEL` compares the routes. With a GPU, `llmdoctor check` finds why torch does not see it.",
        [
            Wording(
                "No GPU {or XPU |}found. A GPU {or XPU |}is needed for",
                "is needed for {FP8 |}quantization",
                "Found modules on cpu/disk. Using Exllama",
                "GPU is required to {quantize|run}",
                "AWQ is only available on GPU",
                "quantization requires a {CUDA |}GPU",
                "quantized models requires a GPU{$}",
                "quantized models requires a GPU or XPU{$}",
                "To run AWQ model on CPU/XPU",
                "model with a device_map that contains a CPU or disk device",
                "CUDA is required but not available for bitsandbytes",
                "None of the available devices `available_devices",
                "8-bit operations on `bitsandbytes` are not supported under CPU",
                "Cannot quantize on CPU",
                "Device type not supported for FP4 quantization",
                "not divisible by scale grid",
                "is only supported on {the |}GPU",
                "requires a {CUDA |}GPU to {run|load}",
                "The weights that need to be quantified should be on the CUDA device",
                "Only Tensors on CUDA ... can be quantized",
                "quant_type must be nf4 on CPU",
                "Blockwise quantization only supports ... GPU",
                "A GPU is needed to {run quantized|quantize} model",
                "to do quantization requires CUDA available",
                "Nunchaku checkpoints requires a CUDA-capable",
                "{Machete|Swordfish} kernel requires CUDA",
                "EXL3 {quantization|inference} requires CUDA",
                "scale, which cannot be decoded on CPU",
            ),
            Wording(
                "expected m1 and m2 to have the same dtype",
                beside=["dequantizing the model to bf16"],
                weight=Weight.CAUSE,
            ),
            Wording(
                "cannot be accessed from Triton (cpu tensor?)",
                "Expected a cuda device, but got: cpu",
                "t == DeviceType::CUDA INTERNAL ASSERT FAILED",
                "is not on GPU",
                "with arguments from the 'CPU' backend",
                beside=["gptq", "awq", "quantiz", "bitsandbytes"],
            ),
            Wording(
                "You can deactivate exllama backend",
                "requires CUDA ... quantiz",
                "Exllama ... {requires|only supports} {a |}{GPU|CUDA}",
                "GPTQ ... {requires|needs} {a |}{GPU|CUDA}",
                "load_in_{4|8}bit ... {requires|needs} {a |}{GPU|CUDA}",
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "we will default to dequantizing the model to bf16",
                unless=["triton", "kernels"],
                weight=Weight.WARNING,
            ),
            Wording("quantization state not initialized", weight=Weight.WARNING),
            Wording(
                "quantiz",
                "GPTQ",
                "AWQ",
                "4-bit",
                "8-bit",
                "exllama",
                weight=Weight.HINT,
                when=lambda clue: (
                    clue.says("gpu", "cuda", "cpu")
                    and not clue.says("cuda()", "train")
                    and clue.says(*UNSUPPORTED, *NEEDED, "only available")
                ),
            ),
            raised_in("/quantizers/", errors="{Runtime|NotImplemented}"),
        ],
        _needs_gpu,
    ),
    Problem(
        "fp8-ragged-blocks",
        _RAGGED,
        "FP8 weights are scaled in blocks. Where a tensor is not a multiple of its block, as in DeepSeek-V3, "
        "transformers refuses it or expands it wrongly. Upgrading does not help.",
        f"{CONVERT_ADVICE}, at twice the size. `llmdoctor model MODEL` says first whether that fits.",
    ),
    Problem(
        "quant-backend-missing",
        "The package that runs this quantisation is missing.",
        "transformers leaves each quantised format to another package, and names only the first one "
        "that it misses.",
        "Install the package that the message names, keeping torch as it is. `llmdoctor model MODEL` "
        "lists all that the checkpoint needs.",
        [
            Wording(
                "quantized model requires {the |}{package}",
                "quantization requires {the |}`{package}` package",
                "quantization requires {AQLM|VPTQ|SpQR|FLUTE|kernels|fp_quant|triton}",
                "{package}>={needed} is required for compressed-tensors quantization",
                "quantized models requires {the |}{package}",
                "{package} is not installed and is required for compressed-tensors",
                "name 'QuantizeConfig' is not defined",
                "You need a version of {auto_gptq|gptqmodel}",
                "gptqmodel or auto-gptq is required",
                "{auto-gptq|gptqmodel} is required in order to perform",
                "A valid HQQ version",
                "TorchAoConfig requires {package} to be installed",
                "quantization requires {package}: `pip install",
                f"No module named '{_BACKENDS}",
                f"No package metadata was found for {_BACKENDS}",
                "name '{autogptq_cuda|exllama|awq_ext|quant_cuda|exl_ext|exlv2_ext}{suffix}' is not defined",
                "AWQ kernels could not be loaded",
                "Exllama kernels could not be loaded",
                "kernels are not properly installed",
                "but could not import the C++/CUDA dependencies",
                "is required in order to {load quantized weights|perform gptq}",
                "kernels is needed to be installed to use",
                "Install `{package}` to load quantized checkpoints",
                "gptqmodel requires optimum version ... or higher to be installed",
                "kernels are not installed",
                "Could not import auto_gptq",
                "Please install {package}{specifier} ... to use ... quantizer",
                "Unable to detect torch version via uv",
                when=lambda clue: clue.facts.get("package", "").lower() not in ("a", "accelerate", "model"),
            ),
            Wording(
                "name '{AutoGPTQForCausalLM|AutoAWQForCausalLM|BaseQuantizeConfig|kernels}' is not defined",
                beside=["gptq", "awq", "exllama", "quantiz"],
            ),
            Wording(
                "CUDA extension not installed",
                "Exllamav2 kernel is not installed",
                "CUDA kernels for auto_gptq are not installed",
                weight=Weight.WARNING,
            ),
            hint(
                "gptq",
                "exllama",
                "compressed{-|_}tensors",
                "torchao",
                "quanto",
                "awq",
                "marlin",
                "aqlm",
                "hqq",
                "eetq",
                complaint=("install", "not import", "not found", "not available"),
                unless=["Successfully installed", "Collecting ", "cannot import name"],
            ),
            raised_in("/quantizers/", errors="Import"),
        ],
        _backend,
    ),
    Problem(
        "bitsandbytes-setup",
        "bitsandbytes cannot load its GPU library.",
        "bitsandbytes holds one library for each CUDA version, and picks torch's. Old releases have none "
        "for Windows, macOS or recent CUDA. Old transformers also reports bitsandbytes as missing whenever "
        "torch sees no GPU.",
        "With an NVIDIA card that torch sees, upgrade bitsandbytes. With none, reinstalling it does not "
        "help: drop the quantisation, or use a GGUF copy of the model.",
        [
            Wording(
                "CUDA Setup failed despite {GPU|CUDA} being available",
                "CUDA SETUP: {Setup Failed|Problem:|Something unexpected|CUDA detection "
                "failed|Required library}",
                "Could not find the bitsandbytes {CUDA |}binary",
                "Could not load bitsandbytes native library",
                "bitsandbytes library load error",
                "Configured {CUDA|ROCm} binary not found at",
                "No compatible {CUDA|ROCm} binary found at",
                "not available in CPU-only version of bitsandbytes",
                "AttributeError: ...libbitsandbytes{suffix}: undefined symbol",
                "AttributeError: dlsym(...): symbol not found",
                "has no attribute '{cquantize_|cdequantize_|cadam32bit|cget_col_row|cigemmlt|cint8_}",
                "function '{cquantize_|cdequantize_|cadam32bit|cget_col_row}",
                "name 'str2optimizer{8|32}bit",
                "requires Accelerate: `pip install accelerate` and the latest version of bitsandbytes",
                "requires the latest version of bitsandbytes",
                "The installed version of bitsandbytes (<",
                "You have a version of `bitsandbytes` that is not compatible",
                "but the version of bitsandbytes is not compatible",
                "Available pre-compiled versions:",
                "Could not find module '...libbitsandbytes",
                "libbitsandbytes{suffix}: cannot open shared object file",
                "Native code method attempted to",
                "CUDA SETUP ERROR",
                "CUDA SETUP: TODO: compile library",
                "bitsandbytes was not compiled",
                "in file ...{/csrc/ops.cu|/csrc/pythonInterface}",
                "Attempted to use bitsandbytes native library functionality",
                "module 'bitsandbytes' has no attribute",
            ),
            Wording("No module named 'triton.ops'", beside=["bitsandbytes"], weight=Weight.CAUSE),
            Wording(
                "undefined symbol: cudaRuntimeGetVersion",
                "ImportError: No bitsandbytes",
                beside=["CUDA SETUP", "bitsandbytes"],
                weight=Weight.CAUSE,
            ),
            Wording(
                "installed version of bitsandbytes was compiled without GPU support",
                "libbitsandbytes_cpu.so: undefined symbol",
                "CUDA{_| }SETUP: WARNING! libcuda",
                "argument of type 'WindowsPath' is not iterable",
                "No libcudart.so found! Install CUDA",
                weight=Weight.WARNING,
            ),
            Wording(
                "python -m bitsandbytes",
                "libbitsandbytes",
                weight=Weight.HINT,
                when=lambda clue: not clue.line.startswith(("bin ", "cuda setup: loading")),
            ),
            raised_in(
                "bitsandbytes/cextension",
                "bitsandbytes/cuda_s",
                "bitsandbytes/diagnostics",
                "bitsandbytes/backends",
                "bitsandbytes/__",
            ),
            hint(
                "bitsandbytes",
                "CUDA SETUP:",
                complaint=(*ABSENT, "installed version", "not compatible", "failed", "upgrade"),
            ),
            hint(
                "bitsandbytes library",
                "bitsandbytes native",
                "BNB_CUDA_VERSION",
                "cuda_setup",
                complaint=FAILED,
            ),
        ],
        _bitsandbytes,
    ),
    Problem(
        "quant-unsupported",
        "transformers cannot load this quantisation on any device.",
        "The checkpoint was made for another runtime.",
        "Use that runtime, or another copy of the model.",
    ),
]
