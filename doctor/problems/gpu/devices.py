"""A torch build, or a script, that does not suit the device."""

from __future__ import annotations

from dataclasses import replace

from doctor.facts.cards import VENDORS
from doctor.facts.finding import Finding, Remedy
from doctor.planner.cards import support_for
from doctor.problems.case import Case
from doctor.problems.gpu.faults import (
    blocking_fault,
)
from doctor.problems.gpu.route import (
    NO_GPU_ERRORS,
    gpu_route,
    has_nvidia,
    likely_cpu_build,
    nvidia_fault,
    other_torch,
    ran_elsewhere,
    script_lines,
    seen_host,
)
from doctor.problems.gpu.unused import unsuitable_torch
from doctor.problems.problem import (
    Problem,
    Weight,
    Wording,
    hint,
)


def _cpu_build(case: Case) -> Finding:
    if case.clue.says("nccl"):
        fix = (
            "NCCL exists only in Linux builds for GPUs. Use the gloo backend, or run one process "
            "without torchrun."
        )
        code = ['torch.distributed.init_process_group("gloo")']
        return case.finding("This torch has no NCCL.", fix, code=code)
    host, build = seen_host(case), case.environment and case.environment.torch_build
    for maker in VENDORS.values():
        if maker.device not in ("cuda", "mps") and case.clue.says(maker.device):
            summary = f"The program asks for {maker.title}'s GPU, and this torch has no {maker.api} support."
            if host and support_for(maker.accelerator).cards(host):
                return unsuitable_torch(case) or other_torch(case, host, maker.accelerator, summary)
            fix = f"With {maker.needs}, install that build. Otherwise name another device in the script."
            return case.finding(summary, fix, ["llmdoctor check"], culprits=["torch"])
    if host and has_nvidia(host):
        if build and build.startswith("cu") and not blocking_fault(host, "nvidia"):
            summary = f"The program's torch has no CUDA, but this environment's is a {build} build."
            return ran_elsewhere(case, summary)
        summary = "The card and its driver work, but this torch was built without CUDA."
        return nvidia_fault(case, host) or other_torch(case, host, "cuda", summary)
    if host or case.system == "macos":
        return gpu_route(case)
    found = likely_cpu_build(case, None)
    fix = f"{found.remedy.summary} With no NVIDIA card, change the script to run on the CPU instead."
    return replace(found, remedy=Remedy(fix, found.remedy.commands, tuple(script_lines(case, None))))


def _cuda_checkpoint(case: Case) -> Finding:
    load = case.finding(code=['state = torch.load(path, map_location="cpu")'])
    host = seen_host(case)
    if host and host.gpus_of("nvidia"):
        return gpu_route(case, load)
    return replace(load, confirmed=True if host else None)


def _dtype(case: Case) -> Finding:
    if case.clue.says("float8", "fp8"):
        fix = (
            "Use a 16-bit or GGUF copy of the model. `llmdoctor convert MODEL DIR` expands an FP8 checkpoint."
        )
        return case.finding("This device cannot compute in FP8.", fix)
    host = seen_host(case)
    if case.clue.says("_cuda") and case.clue.says("bfloat16"):
        fix = "Upgrade torch (triu and tril got it in 2.1), or load the model in float16."
        code = ["model = AutoModelForCausalLM.from_pretrained(name, torch_dtype=torch.float16)"]
        return case.finding("This torch lacks that operation in bfloat16 on a GPU.", fix, code=code)
    if case.clue.says("compute type"):
        kind = "float32" if case.clue.says("requested int8 ") else "int8"
        fix = f"Ask CTranslate2 for another compute type: {kind}, or auto, which takes the device's fastest."
        return case.finding(fix=fix, code=[f'model = WhisperModel(name, compute_type="{kind}")'])
    if case.clue.says("mixed precision"):
        fix = "Turn mixed precision off: it needs a GPU, and the program sees none."
        found = case.finding(fix=fix, code=["args = TrainingArguments(..., fp16=False)"])
    elif host and has_nvidia(host) and case.clue.says("half"):
        found = case.finding(fix="The model is on the CPU: move it to the card.", code=['model.to("cuda")'])
    else:
        return case.finding(code=["model = model.float()  # in place of .half() or torch.float16"])
    return (nvidia_fault(case, host) if host and has_nvidia(host) else None) or found


PROBLEMS = [
    Problem(
        "torch-cpu-build",
        "The program asks for CUDA, and this torch was built without it.",
        "PyPI's torch for Windows and macOS has no CUDA, nor has any version that ends in +cpu. An "
        "install of another package can replace a CUDA build with one of these.",
        "With an NVIDIA card, install the CUDA build that `llmdoctor check` names; with an AMD card, the "
        "ROCm build. With neither, change the script to run on the CPU (on a Mac, MPS).",
        [
            Wording(
                "Torch not compiled with {CUDA|XPU} enabled",
                "module 'torch._C' has no attribute '_cuda_",
                "PyTorch is not linked with support for {cuda|xpu} devices",
                "PyTorch was compiled without {CUDA|XPU} support",
                "Cannot initialize CUDA without ATen_cuda library",
                "type torch.cuda.{suffix} not available",
                "Tried to instantiate dummy base class",
                "Distributed package doesn't have NCCL built in",
                "Could not run 'aten::{suffix}' with arguments from the 'CUDA' backend",
                "torch.cuda.is_available() is False (torch {found}+cpu",
            ),
            Wording(
                "not compiled with {CUDA|GPU} support",
                "was not built with CUDA",
                "PyTorch is not compiled with CUDA",
                "You are using a CPU-only version of PyTorch",
                "torch.cuda is not available on this",
                weight=Weight.SYMPTOM,
                unless=["bitsandbytes", "llama", "detectron2", "xformers"],
            ),
            # A CPU build never tries to start CUDA.
            Wording("Torch is not able to use GPU", unless=["CUDA initialization:"]),
            Wording("NCCL support is not compiled", weight=Weight.WARNING),
            Wording(
                "torch{ version|}: {found}+cpu",
                beside=["CUDA {available|build|used to build PyTorch}: {False|None|Could not}"],
                weight=Weight.WARNING,
            ),
            Wording(
                "CUDA support",
                "CUDA-enabled",
                "CUDA enabled",
                weight=Weight.HINT,
                when=lambda clue: clue.says("torch") and clue.says("without", "not ", "no cuda", "nt "),
            ),
            hint(
                "compiled with CUDA",
                "compiled without CUDA",
                "built with CUDA",
                "built without CUDA",
                "CPU-only {version|build} of {torch|PyTorch}",
                complaint=("not ", "nt ", "without", "cpu-only"),
            ),
        ],
        _cpu_build,
        NO_GPU_ERRORS,
    ),
    Problem(
        "cuda-checkpoint-on-cpu",
        "The checkpoint was saved from a GPU, and torch sees none to put it on.",
        "`torch.load` puts each tensor back on the device that it was saved from.",
        "Tell `torch.load` to put the tensors on the CPU.",
        [
            Wording(
                "Attempting to deserialize object on a {device} device but torch.",
                "Attempting to deserialize object on CUDA device 0 but torch.cuda.device_count() is 0",
                "don't know how to restore data location of torch",
                "please use torch.load with map_location=torch.device('cpu')",
            ),
            Wording("with map_location to map your storages", "to map your storages to", weight=Weight.HINT),
        ],
        _cuda_checkpoint,
    ),
    Problem(
        "dtype-unsupported-on-device",
        "This device cannot compute in the number type that the model uses.",
        "Each operation exists for certain types on each device. Older torch has few float16 operations "
        "on a CPU, so the error often means that a model meant for a GPU has landed on the CPU. FP8 needs a "
        "recent NVIDIA card.",
        "Run the model in float32, or put it on a GPU that supports the type.",
        [
            Wording(
                "not implemented for '{Half|BFloat16|Float8|ComplexHalf}",
                "to the MPS backend but it does not have support for that dtype",
                "Undefined type Float8",
                "Error: unsupported scalarType",
                "Got unsupported ScalarType Float8",
                "Requested {float16|int8_float16|bfloat16|int8} compute type, but the target "
                "device or backend",
                "fp16 mixed precision requires a GPU",
                "FP16 Mixed precision training with AMP or APEX",
                "Unsupported dtype Half",
                "not implemented for torch.{float16|bfloat16|float8}",
                "does not support {BFloat16|Half|float16|bfloat16} on CPU",
                "Currently, AutocastCPU only support",
                "float16 is not supported on CPU",
                "Promotion for Float8 Types is not supported",
                "Required aspect fp64 is not supported on the device",
                when=lambda clue: not clue.says("bitwise_"),  # no float has these, on any device
            ),
            Wording(
                "Half precision is not supported",
                "CPU does not support {half|float16|fp16}",
                "mkldnn_{linear|matmul}: bf16 path needs the cpu support",
                "could not create a primitive descriptor",
                "Invalid or unsupported data type: Float8",
                "{double|fp64} is not supported on this",
                weight=Weight.SYMPTOM,
            ),
            Wording("FP16 is not supported on CPU", "cannot run with `cpu` device", weight=Weight.WARNING),
            hint(
                "float16",
                "float8",
                "half precision",
                complaint=("not support", "nt support", "unsupported", "not implemented"),
                unless=["FlashAttention only support fp16"],
            ),
        ],
        _dtype,
    ),
]
