"""An NVIDIA card of a generation that a build or a feature leaves out."""

from __future__ import annotations

import re
from dataclasses import replace

from doctor.facts.cards import completed
from doctor.facts.finding import Finding
from doctor.facts.host import Gpu
from doctor.planner import nvidia
from doctor.problems.case import Case, Clue
from doctor.problems.gpu.route import (
    ON_ROCM,
    first_torch_for,
    has_nvidia,
    lacks_cuda_or_rocm,
    machine_in_log,
    nvidia_fault,
    other_torch,
    ran_elsewhere,
    seen_host,
)
from doctor.problems.gpu.unused import unsuitable_torch
from doctor.problems.problem import (
    FAILED,
    NEEDED,
    UNSUPPORTED,
    Problem,
    Weight,
    Wording,
    hint,
)
from doctor.problems.stack import keeping_torch, known

_NO_KERNEL = (
    "no kernel image is available for execution on the device",
    "cudaErrorNoKernelImageForDevice",
    "CUDA_ERROR_NO_BINARY_FOR_GPU",
    "CUDA error: invalid device function",
    "has no device code compatible with CUDA arch",
)
_NOT_COMPATIBLE = (
    "with CUDA capability sm_{arch} is not compatible with the current PyTorch installation",
    "Found GPU{count} ... which is of {cuda capability|compute capability (CC)} {capability}",
)
_NVCC_REFUSES = (
    "Unsupported gpu architecture '{compute|sm}_{arch}",
    "Value '{sm|compute}_{arch}{a|}' is not defined for option",
    "Unknown CUDA arch ({capability}",
    "unsupported CUDA architecture sm_{arch}",
)
_OLD_CARDS = (
    "GTX {6|7|9|10}{suffix}",
    "Tesla {K|M|P|V}{suffix}",
    "Quadro {K|M|P}{suffix}",
    "GeForce {MX|GT }{suffix}",
    "compute capability{:|} {3|5|6}.{suffix}",
)

# These name their own source file as they fail.
_OWN_KERNELS = ("bitsandbytes", "exllamav2")


def _capability(clue: Clue) -> str | None:
    arch = clue.facts.get("arch")
    return f"{arch[:-1]}.{arch[-1]}" if arch else clue.facts.get("capability")


def _is_old(clue: Clue) -> bool:
    """Below the least that the build lists; where it lists none, of a kind that builds have dropped."""
    least = clue.log.fact("arch", "install supports CUDA capabilities sm_{arch}")
    return float(_capability(clue) or 0) < (
        int(least) / 10 if least else float(known("oldest-current-capability"))
    )


def _is_new(clue: Clue) -> bool:
    """torch also warns of a 12.1 card under code for 12.0, which runs on it."""
    most = clue.log.fact("capability", "this version of PyTorch is ({found}) - ({capability})")
    capability = _capability(clue)
    return not _is_old(clue) and not (most and capability and nvidia.has_kernels([most], capability))


def _card_in_log(case: Case) -> Gpu | None:
    if capability := _capability(case.clue):
        return Gpu(vendor="nvidia", name="card", compute_capability=capability)
    lines = (line[:300] for line in case.log.lines if "RTX" in line or "GTX" in line or "Tesla" in line)
    names = (name[0] for line in lines if (name := re.search(r"\b([RG]TX|Tesla) ?(PRO )?\w?\d+", line)))
    cards = (completed(Gpu(vendor="nvidia", name=name)) for name in names)
    return next((gpu for gpu in cards if gpu.compute_capability), None)


def _no_kernels(case: Case) -> Finding:
    host, capability = seen_host(case), _capability(case.clue)
    if case.clue.says("gpu architecture", "not defined for option", "cuda arch ("):
        fix = (
            "Build with a CUDA toolkit that knows this card, or install a prebuilt wheel. `nvcc` lists "
            "what it knows."
        )
        summary = f"The CUDA compiler in use cannot build for compute capability {capability}."
        return case.finding(summary, fix, ["nvcc --list-gpu-arch"])
    if host and not host.gpus_of("nvidia"):
        case, host = case.text_only(), None
    if fault := unsuitable_torch(case):
        return replace(fault, severity="error", confirmed=True)
    if owner := next((name for name in _OWN_KERNELS if case.clue.says(f"/{name.replace('-', '_')}/")), None):
        summary, fix = f"{owner} has no code for this card.", f"Upgrade {owner}, or build it for this card."
        return case.finding(summary, fix, [keeping_torch(case, owner, upgrade=True)], culprits=[owner])
    listed = [gpu for gpu in host.gpus_of("nvidia") if gpu.compute_capability] if host else []
    gpu = min(listed, key=nvidia.age) if listed and not capability else _card_in_log(case)
    if gpu is None or gpu.compute_capability is None:
        summary = "The build in use has no code for this card, which is too new or too old for it."
        fix = (
            "Install the torch build that suits the card: cu128 or later for an RTX 50, cu126 for a GTX 10 "
            "or older. `llmdoctor check` names it. An extension such as xformers or flash-attn needs one too."
        )
        return case.finding(summary, fix, ["llmdoctor check"], culprits=["torch"])
    capability = gpu.compute_capability
    summary = f"The build in use has no code for a card of compute capability {capability}."
    is_old = float(capability) < float(known("oldest-current-capability"))
    problem = "gpu-arch-too-old" if is_old and not _capability(case.clue) else ""
    of_torch = case.clue.says("pytorch", "found gpu")
    if listed and case.environment and case.environment.torch_build:
        if of_torch:
            return ran_elsewhere(case, f"{summary} This environment's torch suits the cards here.")
        fix = (
            "This torch suits the card, so a package with its own kernels does not: upgrade it, or build it."
        )
        return case.finding(summary, fix, culprits=[case.clue.caller_of_torch], problem=problem)
    if not of_torch and case.log.has("ggml", "ollama", "ctranslate2", "onnxruntime"):
        fix = f"Install {'an older' if is_old else 'a newer'} release of this program, or build it here."
        return case.finding(summary, fix, problem=problem)
    machine = machine_in_log(case, gpu)
    if not is_old and (first := first_torch_for(capability, f"{machine.os}-{machine.arch}")):
        summary += f" torch has it from {first}."
    confirmed = any(one.compute_capability == capability for one in listed) if listed else None
    return replace(other_torch(case, machine, "cuda", summary), problem=problem, confirmed=confirmed)


def _trainers_bfloat16(case: Case) -> Finding:
    """Trainers ask for bfloat16 unless told not to, and say the same of no GPU as of an old one."""
    host = seen_host(case)
    if host and has_nvidia(host) and (fault := nvidia_fault(case, host)):
        return fault
    no_card = lacks_cuda_or_rocm(case)
    if no_card is None:
        no_card = not case.log.has("Ampere")
    if not no_card:
        summary = "The trainer asks for bfloat16, which this card lacks."
        return case.finding(
            summary, "Train in float16.", code=["args = SFTConfig(..., bf16=False, fp16=True)"]
        )
    if case.system == "macos":
        summary = "The trainer asks for bfloat16, which it does not find on this Mac."
        return case.finding(summary, "Turn it off.", code=["args = SFTConfig(..., bf16=False)"])
    fix = "With no GPU, tell the trainer so: use_cpu=True and bf16=False."
    return case.finding(
        "The trainer asks for bfloat16 on a GPU, and sees no GPU that has it.",
        fix if host else f"{fix} If the machine has a GPU, `llmdoctor check` says why torch cannot use it.",
        code=["args = SFTConfig(..., use_cpu=True, bf16=False)  # or TrainingArguments"],
        confirmed=True if host else None,
    )


def _feature(case: Case) -> Finding:
    host, serves = seen_host(case), case.log.has("vllm", "sglang")
    if case.clue.says("setup doesnt support bf16", "bf16 mixed precision"):
        return _trainers_bfloat16(case)
    if case.clue.says("flashinfer"):
        fix = (
            "Do without it: VLLM_USE_FLASHINFER_SAMPLER=0, and another --attention-backend. An RTX 50 gets "
            "this message too, when the CUDA toolkit is older than 12.9."
        )
        return case.finding("FlashInfer has no kernels for this card.", fix)
    if case.clue.says("flash"):
        name, what, fix = (
            "flash-attention",
            "FlashAttention",
            "Use PyTorch's own attention, which runs anywhere. If you cannot choose, uninstall flash-attn.",
        )
        code = ['model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="sdpa")']
    elif case.clue.says("bfloat16", "bf16", "16bf"):
        name = what = "bfloat16"
        fix = "Use float16 (with vLLM, `--dtype half`), or float32 if the output turns to NaN."
        code = ["model = AutoModelForCausalLM.from_pretrained(name, torch_dtype=torch.float16)"]
        code = ['llm = LLM(name, dtype="half")'] if serves else code
    elif case.clue.says("fp8", "float8", "scaled_mm", "e4m3"):
        name, what, code = "fp8", "FP8", []
        fix = "Use a 16-bit, AWQ, GPTQ or GGUF copy of the model instead of the FP8 one."
    elif case.clue.says("shared memory"):
        fix = "Lower the kernel's block sizes or num_stages, or choose another attention backend."
        return case.finding("A Triton kernel needs more shared memory than this card has.", fix)
    elif case.clue.says("triton"):
        fix = "Turn off torch.compile, which needs Triton."
        return case.finding("Triton does not run on this card.", fix, [case.set("TORCHDYNAMO_DISABLE", "1")])
    else:
        return case.finding()
    cards = [gpu for gpu in host.gpus if gpu.compute_capability] if host else []
    lacking = not all(nvidia.has_feature(gpu, name) for gpu in cards) if cards else None
    summary = f"{what} needs a card of compute capability {nvidia.feature(name)['capability']} or more."
    return case.finding(summary, fix, code=code, confirmed=lacking)


PROBLEMS = [
    Problem(
        "gpu-arch-too-new",
        "The card is newer than any that this build has code for.",
        'A build holds machine code for a fixed list of card generations. The bare message "no kernel '
        'image" is the '
        "same for a card that is too new and one that is too old; the card's compute capability "
        "tells them apart.",
        "Install the torch build that suits the card. A newer driver does not add the missing code.",
        [
            Wording(*_NOT_COMPATIBLE, *_NVCC_REFUSES, weight=Weight.CAUSE, when=_is_new),
            Wording(*_NO_KERNEL, unless=[*_OLD_CARDS, *ON_ROCM]),
            Wording(
                "sm_120 is not compatible",
                "invalid value for --gpu-architecture",
                "'sm_{100|103|120|121}{a|}' is not a recognized processor",
                "PTX .version ... does not support .target sm_",
                "was not built with CUDA kernel binaries compatible with compute capability",
                "is not yet supported in this version of the container",
                "which requires CUDA_VERSION >= {count}",
                "is for sm{suffix}, but was built for sm",
            ),
            Wording("computeCapability not supported", "no kernel image is available", weight=Weight.SYMPTOM),
            Wording(
                "The current PyTorch install supports CUDA capabilities",
                "no kernel image",
                "no kernel was found",
                "unsupported gpu architecture",
                weight=Weight.HINT,
            ),
            hint(
                "sm_120",
                "sm120",
                "sm_121",
                "sm_100",
                "Blackwell",
                "compute_120",
                "RTX 50",
                complaint=("not support", "unsupported", "not compatible", "incompatible", "not yet"),
                unless=["attention sinks"],
            ),
        ],
        _no_kernels,
        ("bitsandbytes-setup",),
    ),
    Problem(
        "gpu-arch-too-old",
        "The card is older than any that this build has code for.",
        "New builds drop old generations of cards, so a plain upgrade of torch can end their support. "
        "An older CUDA variant of torch usually still has them.",
        "Install the torch build that still suits the card, and keep torch pinned.",
        [
            Wording(*_NOT_COMPATIBLE, *_NVCC_REFUSES, weight=Weight.CAUSE, when=_is_old),
            Wording(*_NO_KERNEL, beside=_OLD_CARDS),
            Wording(
                "PyTorch no longer supports this GPU because it is too old",
                "is not compatible with devices with SM <",
                "CUDA GPU is too old",
                "skipping CUDA device ... compute capability not in compiled",
                "Your GPU is too old",
                "GPU is too old. Compute Capability detected",
                "CUDNN_STATUS_ARCH_MISMATCH",
                "CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH",
            ),
            Wording(
                "has no device code compatible with CUDA arch {3|5|6}",
                weight=Weight.CAUSE,
                unless=["CUDA kernel flash_attn"],
            ),
            Wording(
                "Ignoring visible gpu device ... minimum required Cuda capability",
                "Cuda compute capability ... The minimum required",
                "minimum cuda capability supported by this library is",
                "compute capability ... is {too low|no longer supported}",
                weight=Weight.SYMPTOM,
            ),
            hint(
                "Kepler",
                "Maxwell",
                "Pascal",
                "sm_{35|37|50|52|60|61}",
                complaint=("no longer", "dropped", "not support", "unsupported", "not compatible"),
            ),
        ],
        _no_kernels,
        ("gpu-arch-too-new", "bitsandbytes-setup"),
    ),
    Problem(
        "gpu-too-old-for-feature",
        "The card works, but lacks a feature that this model or kernel needs.",
        "bfloat16, FlashAttention, FP8 and several quantised kernels each need hardware of a certain "
        "generation. No driver or package adds it.",
        "Turn the feature off (float16 for bfloat16, sdpa or eager for flash attention), or use a copy "
        "of the model in a format that the card supports.",
        [
            Wording(
                "FlashAttention only supports {Ampere|Turing|Hopper}",
                "only supported on {GPUs|CUDA devices|devices} with compute capability",
                "requires {a GPU with |GPUs with |}compute capability",
                "require {a GPU|GPUs} with compute capability",
                "type {symbol} not supported in this architecture",
                "fp8e4nv data type is not supported on CUDA arch",
                "is not supported for the current GPU. Minimum capability",
                "Quantization scheme is not supported for ",
                "Current CUDA Device does not support bfloat16",
                "Your setup doesn't support bf16",
                "bf16 mixed precision requires ... a supported device",
                "requires .target sm_{arch} or higher",
                "too old to be supported by the triton GPU compiler",
                "Triton only supports devices of CUDA Capability",
                "requires device with capability > ... (too old)",
                "bf16 is only supported on A100+ GPUs",
                "Expected is_sm80{suffix} ... to be true",
                "requires {Blackwell|a **Blackwell|Hopper|Ampere}",
                "Sinks are only supported in FlashAttention 3",
                "Cannot use FA version {count} is not supported due to",
                "FlashInfer requires {GPUs with |}sm",
                "CUBLAS_STATUS_NOT_SUPPORTED ... CUDA_R_16BF",
                "CUBLAS_STATUS_ARCH_MISMATCH",
                "out of resource: shared memory, Required",
                "only supports sm{_|}{arch} and above",
                "Unsupported CUDA architecture: sm",
                "No compiled cutlass_scaled_mm for",
                "your GPU has capability ... (too old)",
                "Unsupported conversion from {bf16|f16|f8} to",
                "requires {sm|SM}{_|}{arch}",
                "Ampere {GPUs|GPU|architecture} or {newer|higher|later|above}",
                "Can not use Marlin ... with a device of compute capability",
                "only supports compute capability >=",
                "requires {GPU compute capability|NVIDIA SM|CUDA SM}",
                "{requires|needs} an SM100",
                "requires a {Blackwell|Turing} or newer NVIDIA GPU",
                "Unsupported compute capability. Supported:",
                "needs Flash Attention, but ... cannot run it",
            ),
            Wording(
                "CUDA kernel flash_attn{suffix} has no device code",
                "Your GPU is too old for float8",
                weight=Weight.CAUSE,
            ),
            Wording(
                "un-supported dtype: bfloat16",
                "bfloat16 is not supported on {this|your} {GPU|device}",
                "GPU {does not|doesn't} support {bf16|bfloat16|fp8}",
                "Triton requires CUDA ... compute",
                "Unsupported GPU architecture for",
                "not supported on {Turing|Volta|Pascal|V100|T4}",
                "requires {a |an |}{H100|A100}",
                "requires Flash Attention enabled models",
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "Cannot use FlashAttention-2 backend for Volta and Turing",
                "does not support bfloat16 compilation natively",
                "Your GPU does not have native support for FP8",
                weight=Weight.WARNING,
            ),
            hint(
                "compute capability",
                "compute capabilities",
                "CUDA capability",
                "device capability",
                "Ampere",
                "Hopper",
                "Ada Lovelace",
                "Turing GPU",
                " sm_80",
                " sm_89",
                " sm_90",
                " sm80",
                " sm89",
                " sm90",
                " sm75",
                complaint=(*UNSUPPORTED, *NEEDED, "too old", "or newer", "or higher"),
            ),
            hint(
                "cp.async",
                "m16n8k16",
                "fp8e4nv",
                "SM{8|9}0 or",
                "requires SM",
                "is_sm8",
                "is_sm9",
                "min_capability",
                complaint=FAILED,
            ),
        ],
        _feature,
    ),
]
