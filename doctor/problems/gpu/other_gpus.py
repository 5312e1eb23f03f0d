"""AMD's ROCm and Apple's MPS."""

from __future__ import annotations

import re
from dataclasses import replace

from doctor.facts.cards import VENDORS
from doctor.facts.finding import Change, Finding
from doctor.facts.host import Gpu
from doctor.planner import amd
from doctor.planner.cards import support_for
from doctor.problems.case import Case
from doctor.problems.gpu.faults import (
    blocking_fault,
    permission_remedy,
)
from doctor.problems.gpu.route import (
    ON_ROCM,
    machine_in_log,
    other_torch,
    script_lines,
    seen_host,
)
from doctor.problems.gpu.unused import unsuitable_torch
from doctor.problems.problem import (
    ABSENT,
    FAILED,
    UNSUPPORTED,
    Problem,
    Weight,
    Wording,
    hint,
)

_OTHER_BACKEND = (
    "Use the program's Vulkan backend, or another release or build of it whose ROCm lists the card. Hide "
    f"built-in graphics with HIP_VISIBLE_DEVICES. On Linux, {amd.OVERRIDE} can name a listed relative."
)


def _gfx_in_log(case: Case) -> str | None:
    """Only where the log names one target: a list of several is the build's, not the card's."""
    named = {gfx for line in case.log.lines if "gfx" in line for gfx in re.findall(r"gfx[0-9a-f]{3,4}", line)}
    return named.pop() if len(named) == 1 else None


def _unsupported(case: Case) -> Finding:
    host = seen_host(case)
    ours = [gpu.gfx for gpu in host.gpus_of("amd") if gpu.gfx] if host else []
    gfx = case.fact("gfx") or next(iter(ours), None) or _gfx_in_log(case)
    summary = f"This ROCm build has no code for the card ({gfx})." if gfx else None
    confirmed = gfx in ours if ours else None
    of_torch = not case.log.has("ggml", "ollama", "llama{.cpp|-server}", "kobold", "LM Studio")
    if of_torch and (fault := unsuitable_torch(case)):
        return replace(fault, severity="error", confirmed=True)
    if of_torch and host and ours and (plan := case.plan()) and plan.accelerator == "rocm":
        if case.environment and case.environment.torch_build == plan.build and plan.variables:
            change = Change(variables=tuple(plan.variables.items()))
            return case.finding(
                summary, "Set this before Python starts.", changes=[change], confirmed=confirmed
            )
        return replace(other_torch(case, host, "rocm", summary), confirmed=confirmed)
    if not of_torch and case.system == "windows":  # where ROCm does not read the override
        return case.finding(summary, _OTHER_BACKEND, confirmed=confirmed)
    if override := amd.override_for(gfx, unplanned=True):
        fix = (
            f"Have ROCm use the code of the card's nearest relative, {override.runs_as}. AMD does not "
            "support this, but it usually works."
        )
        return case.finding(summary, fix, [case.set(amd.OVERRIDE, override.value)], confirmed=confirmed)
    if gfx and of_torch and case.system != "windows":
        machine = machine_in_log(case, Gpu(vendor="amd", name="card", gfx=gfx), "amdgpu")
        if support_for("rocm").cards(machine):
            return other_torch(case, machine, "rocm", summary)
    return case.finding(summary, None if of_torch else _OTHER_BACKEND, ["llmdoctor check"])


def _permissions(case: Case) -> Finding:
    host = seen_host(case)
    if host and not host.gpus_of("amd"):
        summary = "The program asks for an AMD card, and this machine has none."
        found = unsuitable_torch(case) or case.finding(
            fix="Install what suits it.", commands=["llmdoctor install"]
        )
        return replace(found, problem="no-accelerator", severity="error", summary=summary, confirmed=True)
    if host and (fault := blocking_fault(host, "amd")):
        return replace(fault, confirmed=True)
    if host and host.usable_gpus("amd") and not case.clue.says("kfd", "permission"):
        return replace(_unsupported(case), problem="rocm-unsupported-gpu", confirmed=None)
    if host is None:
        commands = permission_remedy(None, VENDORS["amd"]).commands
        if case.clue.says("kfd", "permission", "rock module"):
            return case.finding(commands=commands)
        fix = (
            "Choose the card with HIP_VISIBLE_DEVICES, since built-in graphics may come first. On Linux, "
            "join the groups render and video, and start a container with `--device /dev/kfd --device "
            f"/dev/dri`; for a card that ROCm does not list, set {amd.OVERRIDE}. Then update the driver, or "
            "use Vulkan."
        )
        summary = "ROCm finds no card that it can use."
        return case.finding(summary, fix, commands if case.system != "windows" else ())
    remedy = permission_remedy(host, VENDORS["amd"])
    return case.finding(fix=remedy.summary, commands=remedy.commands, confirmed=bool(host.amd_fault))


def _mps(case: Case) -> Finding:
    if case.system in ("linux", "windows") and case.clue.says("not linked", "not available"):
        summary = "The program asks for MPS, which only a Mac has."
        return case.finding(
            summary,
            "Name this machine's device instead.",
            code=script_lines(case, None),
            confirmed=True if case.host else None,
        )
    if case.clue.says("float64"):
        return case.finding("MPS has no float64.", "Use float32.", code=['tensor = tensor.float().to("mps")'])
    if case.clue.says("bfloat16"):
        code = ["model = AutoModelForCausalLM.from_pretrained(name, torch_dtype=torch.float16)"]
        return case.finding("This macOS or this torch has no bfloat16 on MPS.", "Use float16.", code=code)
    if case.clue.says("not currently implemented", "not currently supported", "not implemented for mps"):
        fix = (
            "Let torch run that operation on the CPU. Set this before Python starts; a newer torch may "
            "not need it."
        )
        return case.finding(
            "MPS lacks an operation that the model uses.", fix, [case.set("PYTORCH_ENABLE_MPS_FALLBACK", "1")]
        )
    return case.finding(commands=["llmdoctor check"], code=script_lines(case, "cpu"))


PROBLEMS = [
    Problem(
        "rocm-unsupported-gpu",
        "This ROCm build has no code for the AMD card.",
        "ROCm builds hold code for a short list of gfx targets. Many consumer cards are not on it, but can "
        "run the code of a close relative. A processor's built-in graphics can also be chosen in place of "
        "the real card.",
        f"Install a ROCm build that lists the card, or set {amd.OVERRIDE} to its nearest listed relative. "
        "Hide built-in graphics with HIP_VISIBLE_DEVICES.",
        [
            Wording(
                "{HIP|ROCm} error: invalid device function",
                "hipError{NoBinaryForGpu|InvalidDeviceFunction|InvalidImage|InvalidKernelFile}",
                "TensileLibrary{suffix}: ... for GPU arch : {gfx}",
                "rocBLAS error: {Cannot read|Could not load}",
                "Unable to find code object for all current devices",
                "HIP error: {no kernel image|device kernel image is invalid|the operation cannot be "
                "performed in}",
                "HSA_STATUS_ERROR_INVALID_ISA",
                "amdgpu is not supported ... gpu_type={gfx}",
                "amdgpu is not supported",
                "amdgpu too old {gfx}",
                "unsupported Radeon iGPU detected",
                "Unsupported HIP gpu architecture",
                "Unsupported {CUDA|gpu|target|ISA}{ arch| architecture|}{:|} '{gfx}",
                "Attempting to use hipBLASLt on a{n|} unsupported architecture",
                "invalid offload arch combinations",
            ),
            Wording("invalid device function", "no kernel image is available", beside=ON_ROCM),
            # A kernel's bug and a full card end in the same words.
            Wording("Memory access fault by GPU node", beside=[amd.OVERRIDE], weight=Weight.SYMPTOM),
            Wording(
                "invalid device function ...{.hip|hip_}",
                "no compatible amdgpu devices detected",
                "HIP_ERROR_NoBinaryForGpu",
                "unsupported AMDGPU version",
                "Ignoring visible gpu device ... AMDGPU version",
                "no compatible rocm library",
                "Agent creation failed",
                "The GPU node has an unrecognized id",
                "No suitable algorithm was found to execute the required convolution",
                "hip_code_object.cpp",
                "is not a valid AMDGPU",
                "invalid target ID 'gfx",
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "Memory access fault by GPU node",
                "HIP error:",
                "hipError",
                "rocBLAS error",
                "HSA_STATUS_ERROR",
                "TORCH_USE_HIP_DSA",
                weight=Weight.HINT,
            ),
            hint(
                "gfx{8|9|10|11|12}{suffix}",
                "HSA_OVERRIDE_GFX_VERSION",
                "AMD GPU",
                "Tensile",
                complaint=(*UNSUPPORTED, *ABSENT, "invalid", "error", "no compatible"),
                unless=["server config"],
            ),
            hint(
                "amdgpu",
                "in kfd",
                "rocBLAS",
                "hipBLAS",
                "MIOpen",
                "Radeon",
                complaint=("not support", "nt support", "unsupported", "no kernel", "no compatible"),
            ),
            hint(
                "HIPBLAS_STATUS",
                "miopenStatus",
                "rocblas_status",
                "ROCm error",
                "hipModuleLoad",
                "HSA_STATUS",
                complaint=FAILED,
            ),
            # A kernel or a setting that ROCm lacks says nothing about the card.
            Wording(
                "ROCm",
                weight=Weight.HINT,
                when=lambda clue: (
                    clue.says("not support", "nt support", "unsupported", "no kernel", "no compatible")
                    and clue.says("gpu", "device", "card", "hardware", "gfx")
                ),
            ),
        ],
        _unsupported,
        ("rocm-permissions", "gpus-hidden", "no-nvidia-driver"),
    ),
    Problem(
        "rocm-permissions",
        "ROCm cannot open the AMD card, most often for lack of permission.",
        "ROCm reaches the card through /dev/kfd and /dev/dri, which belong to the groups render and video.",
        "Join the groups render and video, then log out and in. Start a container with `--device /dev/kfd "
        "--device /dev/dri`, and `--group-add` for the number of each group.",
        [
            Wording(
                "Unable to open /dev/kfd",
                "/dev/kfd{:| read-write:} permission denied",
                "amdgpu devices detected but permission problems block access",
                "permissions not set up properly. Either run ollama as root",
                "is not member of {video|render} group",
                "kfd driver not loaded",
                "the default DRM access group",
                "Could not initialize Tensile host: No devices found",
                "Failed to get user name to check for video group membership",
                "Failed to open /dev/{kfd|dri}",
                "Unable to find group {render|video}",
                "user ... not in {the |}{render|video} group",
                "/dev/dri/renderD{count}: Permission denied",
                "RSMI_STATUS_PERMISSION",
            ),
            Wording(
                "No HIP GPUs are available",
                "no ROCm-capable device is detected",
                "hipError{NoDevice|InvalidDevice}'(",
                "hipErrorNoDevice",
                "HSA_STATUS_ERROR_OUT_OF_RESOURCES",
                "ROCk module is NOT loaded",
                weight=Weight.SYMPTOM,
            ),
            hint(
                "/dev/kfd",
                "/dev/dri",
                "render group",
                "video group",
                complaint=("permi", "denied", "add ", *ABSENT),
            ),
        ],
        _permissions,
        ("gpus-hidden", "no-nvidia-driver"),
    ),
    Problem(
        "mps-unsupported",
        "The Mac's GPU backend, MPS, cannot do what the program asks.",
        "MPS lacks float64 and some operations, and each torch release needs a certain macOS for it. An "
        "Intel Python under Rosetta is held to an old torch.",
        "Upgrade macOS and torch where you can, or run this model on the CPU.",
        [
            Wording(
                "MPS framework doesn't support float64",
                "Cannot convert a MPS Tensor to float64",
                "is not currently implemented for the MPS device",
                "is not currently supported on the MPS backend",
                "MPS BFloat16 is only supported on",
                "The MPS backend is supported on MacOS",
                "PyTorch is not linked with support for mps devices",
                "MPS not available because",
                "MPS backend is not available",
                "MPS does not support ",
                "MPS {device does not|doesn't|backend doesn't} support",
                "not supported {on|by|for|at the|on the|by the} MPS",
                "not implemented {for|on} MPS",
                "with arguments from the '{SparseMPS|MPS}' backend",
                "unsupported autocast device_type 'mps'",
                "failed assertion ... MPSNDArray",
                "MPSNDArray ... failed assertion",
                "MPSGraph ... failed assertion",
                "'mps.{suffix}' op requires the same element type",
                "Failed to infer result type(s)",
                "Invalid type for MPS",
                "module 'torch.mps' has no attribute",
            ),
            Wording("only {supported|available} {on|for|starting from} macOS", beside=["MPS "]),
            Wording(
                "PYTORCH_ENABLE_MPS_FALLBACK=1` to use the CPU",
                "MPS: Unsupported",
                "total bytes of NDArray > 2**",
                "loc('mps_",
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "/mps/operations/",
                "_mps",
                "MPS backend",
                "MPS device",
                weight=Weight.HINT,
                when=lambda clue: clue.says("error", "assert"),
            ),
            hint(
                "{on|for|the|by|in|with} MPS",
                "MPS {backend|device|does|is}",
                "MPS: no support",
                "MPSGraph",
                "MPSNDArray",
                "MetalPerformanceShaders",
                complaint=(
                    *UNSUPPORTED,
                    "works only",
                    "not available",
                    "not currently",
                    "not yet",
                    "assertion",
                ),
            ),
        ],
        _mps,
    ),
]
