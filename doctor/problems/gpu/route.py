"""A program asked for CUDA and did not get it. What to do depends on the machine, not on the message."""

from __future__ import annotations

from dataclasses import replace

from doctor.facts.cards import completed, maker_for, named
from doctor.facts.finding import Change, Finding
from doctor.facts.host import Gpu, Host
from doctor.facts.known_packages import distribution_meant as vetted
from doctor.facts.plan import Accelerator, Plan
from doctor.planner import nvidia
from doctor.planner.builds import accelerator_of, builds_of
from doctor.planner.cards import support_for
from doctor.planner.versions import number
from doctor.problems.case import Case
from doctor.problems.gpu.faults import blocking_fault
from doctor.problems.gpu.unused import unsuitable_torch
from doctor.problems.stack import torch_version

# What programs report next, once CUDA has turned out to be unavailable.
NO_GPU_ERRORS = (
    "gpus-hidden",
    "quant-needs-gpu",
    "cuda-checkpoint-on-cpu",
    "bitsandbytes-setup",
    "dtype-unsupported-on-device",
)
# Signs that a program runs on ROCm. The bare word is none: every torch's report of itself holds it.
ON_ROCM = (
    "hipError",
    "{HIP|ROCm|rocBLAS} error",
    "TORCH_USE_HIP_DSA",
    "+rocm",
    "/opt/rocm",
    "ROCm{0|1| devices}",
    "ROCM used to build PyTorch: {found}",
)
_EITHER_DEVICE = 'device = "cuda" if torch.cuda.is_available() else "cpu"'
_CALL_CUDA_THEMSELVES = (
    "auto_gptq",
    "awq",
    "bitsandbytes",
    "exllamav2",
    "flash_attn",
    "mamba_ssm",
    "unsloth",
    "vllm",
    "xformers",
)


def seen_host(case: Case) -> Host | None:
    """The machine, if its cards are known."""
    host = case.host
    return host if host and "gpus" not in host.unknown and not _wsl_shows_no_card(host) else None


def _wsl_shows_no_card(host: Host) -> bool:
    """WSL lists an NVIDIA card only through Windows' driver, so there may be one all the same."""
    return host.wsl and "other_gpus" in host.unknown and not host.gpus


def has_nvidia(host: Host) -> bool:
    return host.os != "macos" and bool(host.gpus_of("nvidia") or host.nvidia_fault)


def lacks_cuda_or_rocm(case: Case) -> bool | None:
    if case.system == "macos":
        return True
    host = seen_host(case)
    return None if host is None else not has_nvidia(host) and not support_for("rocm").cards(host)


def gpu_route(case: Case, otherwise: Finding | None = None) -> Finding:
    """`otherwise` stands where the machine is not known, or shows nothing wrong."""
    if case.clue.says("error while loading shared libraries") and lacks_cuda_or_rocm(case) is not False:
        fix = (
            "With no NVIDIA card, take the program's CPU build, or build it with CUDA off. With one, install "
            "its driver, and start a container with `--gpus all`."
        )
        return case.finding("The program was built for CUDA, and finds no NVIDIA driver.", fix)
    otherwise = otherwise or case.finding(commands=["llmdoctor check"], code=script_lines(case, None))
    host = seen_host(case)
    if (beyond := _beyond_the_script(case)) and lacks_cuda_or_rocm(case):
        return replace(beyond, confirmed=True if host else None)
    if case.system == "macos":
        return _on_mac(case)
    if case.host and _wsl_shows_no_card(case.host):
        inside = " Start the container with `--gpus all`." * case.host.container
        return case.finding(
            "The program asks for CUDA, and WSL shows no NVIDIA card.",
            "If the PC has one, install its driver in Windows, never inside WSL, then run `wsl --update` and "
            f"`wsl --shutdown` there.{inside} If it has none, change the script to run on the CPU.",
            code=script_lines(case, None),
        )
    if host is None:
        return otherwise
    if not has_nvidia(host):
        return _without_nvidia(case, host)
    return nvidia_fault(case, host) or otherwise


def nvidia_fault(case: Case, host: Host) -> Finding | None:
    """What keeps this machine's NVIDIA cards from torch: just what `check` finds."""
    cpu_build = case.environment is not None and case.environment.torch_build == "cpu"
    if fault := blocking_fault(host, "nvidia"):
        then = " This torch is also a CPU build: once that is mended, run `llmdoctor fix`."
        return replace(fault, summary=fault.summary + then * cpu_build, confirmed=True)
    if fault := unsuitable_torch(case):
        return replace(fault, severity="error", confirmed=True)
    if cpu_build:
        fix = "No torch can use this card today, so run on the CPU. `llmdoctor check` says what would help."
        lines = script_lines(case, "cpu")
        return case.finding(fix=fix, code=lines, confirmed=True, problem="torch-cpu-build")
    return None


def ran_elsewhere(case: Case, summary: str) -> Finding:
    """The machine and the environment show none of what the log does."""
    fix = f"It ran in another environment, or before a change. Run it again with {case.python}."
    return case.finding(summary, fix, confirmed=False)


def machine_in_log(case: Case, gpu: Gpu, driver: str | None = None) -> Host:
    """For a log that shows a card: the known machine if it has one of that vendor's, else a likely one."""
    if (host := seen_host(case)) and host.gpus_of(gpu.vendor):
        return host
    on_arm = case.log.has("aarch64", "GB10", "GH200", "GB200") or gpu.compute_capability in ("11.0", "12.1")
    return Host(
        os="windows" if case.system == "windows" else "linux",
        arch="aarch64" if on_arm else "x86_64",
        python=case.environment.series if case.environment else case.log.python,
        gpus=(completed(gpu),),
        driver=driver,
        unknown={} if driver else {"driver": "the log does not show it"},
    )


def torch_for(case: Case, host: Host, accelerator: Accelerator) -> Plan | None:
    """Another build of the torch in use, which keeps what was made for it; else the newest that serves."""
    from packaging.specifiers import SpecifierSet

    from doctor.planner.planner import choose

    version = (torch_version(case) or "").partition("+")[0]
    same = [{"torch": SpecifierSet(f"=={'.'.join(map(str, number(version)))}")}] if number(version) else []
    plans = (choose([host], accelerator=accelerator, constraints=one).plan for one in (*same, {}))
    return next((plan for plan in plans if plan and host.python in (None, plan.python)), None)


def other_torch(
    case: Case, host: Host, accelerator: Accelerator, summary: str | None, opening: str = "Install"
) -> Finding:
    """Where there is no environment to look at, or it is not the one that failed."""
    plan = torch_for(case, host, accelerator)
    if plan is None:
        fix = "No torch serves this card on this Python. `llmdoctor check` says what does."
        return case.finding(summary, fix, ["llmdoctor check"], culprits=["torch"])
    fix = (
        f"{opening} torch {plan.label}. Name torchvision and torchaudio in that command too, if you use them."
    )
    least = accelerator == "cuda" and "driver" in host.unknown and nvidia.least_driver(plan.build, host.os)
    if least:
        cards = (nvidia.generation_of(gpu.compute_capability) for gpu in host.gpus)
        least = max([least, *(one.first_driver for one in cards if one)], key=number).partition(".")[0]
        fix += f" It needs NVIDIA's driver {least} or later; for an older one, see `llmdoctor check`."
    variables = tuple(plan.variables.items())
    change = Change(install=(f"torch=={plan.label}",), torch_build=plan.build, variables=variables)
    return case.finding(summary, fix, culprits=["torch"], changes=[change])


def likely_cpu_build(case: Case, summary: str | None) -> Finding:
    """For a machine that is not known. Most who meet this have a recent card, and a wheel from PyPI."""
    recent = machine_in_log(case, Gpu(vendor="nvidia", name="card", compute_capability="12.0"))
    found = other_torch(case, recent, "cuda", summary, "With an NVIDIA RTX card, install the CUDA build,")
    return replace(found, changes=())  # `fix` acts only on what is known


def first_torch_for(capability: str, platform: str) -> str | None:
    """The oldest series with kernels for a card, with the build that has them: "2.7 (cu128)"."""
    from doctor.planner.releases import last_of_each_series

    for torch in sorted(last_of_each_series("torch"), key=number):
        for build in sorted(builds_of(torch, platform).values(), key=lambda build: build.name):
            if accelerator_of(build.name) == "cuda" and nvidia.has_kernels(build.code, capability):
                return f"{torch.rpartition('.')[0]} ({build.name})"
    return None


def script_lines(case: Case, device: str | None) -> list[str]:
    """The changes that take a script off CUDA. None: for a machine that we do not know."""
    lines = [f'device = "{device}"' if device else _EITHER_DEVICE]
    if case.log.has("set_device", "_cuda_setDevice"):
        lines.append("# delete torch.cuda.set_device(...)")
    if case.log.has("device_map"):
        lines.append("model = AutoModelForCausalLM.from_pretrained(name, device_map=device)")
    else:
        lines.append('model = model.to(device)  # in place of .cuda() or .to("cuda")')
    return [*lines, "inputs = inputs.to(device)"]


def _beyond_the_script(case: Case) -> Finding | None:
    """For a machine with no card, where it is not the script that names CUDA."""
    if case.clue.says("nvidia-smi") and not case.clue.frames:
        fix = "Install no driver. `llmdoctor check` names what suits this machine."
        summary = "nvidia-smi serves NVIDIA cards, and this machine has none."
        return case.finding(summary, fix, ["llmdoctor check"])
    caller = case.clue.caller_of_torch
    if caller not in _CALL_CUDA_THEMSELVES:
        return None
    return case.finding(
        f"{caller} itself calls CUDA, and this machine has no NVIDIA card.",
        f"Naming another device in the script does not stop that. Leave {caller} out and load a plain "
        "checkpoint, or use a GGUF copy of the model. `llmdoctor model NAME` says what runs here.",
        culprits=[vetted(caller)],
    )


def _on_mac(case: Case) -> Finding:
    plan = case.plan() if case.host else None
    device = "cpu" if plan and plan.accelerator == "cpu" else "mps"
    lines = script_lines(case, device)
    if device == "mps":
        lines[0] = 'device = "mps" if torch.backends.mps.is_available() else "cpu"'
    use = "MPS, the Mac's own GPU," if device == "mps" else "the CPU"
    return case.finding(
        "The program asks for CUDA, which no Mac has.",
        f"Change the script to use {use} wherever it names CUDA. No install can bring CUDA to a Mac.",
        code=lines,
        confirmed=True if case.host else None,
    )


def _without_nvidia(case: Case, host: Host) -> Finding:
    plan = case.plan() if host.gpus else None
    if plan is None or plan.accelerator == "cpu":
        # A ROCm torch answers to "cuda", so a fault of the AMD card is then the cause.
        if _build_in_use(case) == "rocm" and (fault := blocking_fault(host, "amd")):
            return replace(fault, confirmed=True)
        other = f" `llmdoctor check` says why {named(host.gpus)} is not used." if host.gpus_of("amd") else ""
        return case.finding(
            "The program asks for CUDA, and this machine has no NVIDIA card.",
            "Run on the CPU: change the script wherever it names CUDA. A driver cannot help, and a CPU build "
            f"of torch alone only changes the error. `llmdoctor model NAME` says what fits.{other}",
            code=script_lines(case, "cpu"),
            confirmed=True,
        )
    maker = maker_for(plan.accelerator)
    summary = f"The program asks for CUDA, and this machine's GPU is {maker.title}'s ({plan.gpus[0]})."
    as_cuda, installed = maker.device == "cuda", _build_in_use(case) == plan.accelerator
    code = () if as_cuda else tuple(script_lines(case, maker.device))
    script = f'Name "{maker.device}" wherever the script names CUDA.'
    if installed:
        own = f"torch is already the {maker.api} build: the part that failed needs its own such build too."
        return case.finding(summary, own if as_cuda else script, code=code, confirmed=True)
    found = unsuitable_torch(case) or other_torch(case, host, plan.accelerator, summary)
    script = f'The {maker.api} build answers to "cuda", so the script needs no change.' if as_cuda else script
    remedy = replace(found.remedy, summary=f"{found.remedy.summary} {script}", code=code)
    return replace(found, problem="", severity="error", summary=summary, remedy=remedy, confirmed=True)


def _build_in_use(case: Case) -> Accelerator | None:
    build = case.environment and case.environment.torch_build
    return accelerator_of(build) if build else None
