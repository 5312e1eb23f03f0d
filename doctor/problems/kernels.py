"""FlashAttention, Triton, and the kernels of other GPU packages."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from doctor.facts.finding import Change, Finding, Remedy
from doctor.facts.host import Host
from doctor.facts.kernels import Kernels
from doctor.planner import nvidia
from doctor.planner.builds import cuda_version
from doctor.planner.cards import best_card, cards_for
from doctor.planner.packages import loaded_beside, package_rules
from doctor.planner.platforms import users_platform
from doctor.planner.releases import releases_of
from doctor.planner.versions import at_least, number
from doctor.problems.case import Case, EnvironmentCase
from doctor.problems.gpu.route import lacks_cuda_or_rocm
from doctor.problems.problem import (
    ABSENT,
    FAILED,
    Problem,
    Stage,
    Weight,
    Wording,
    hint,
    in_environment,
    raised_in,
)
from doctor.problems.stack import keeping_torch, quantization, torch_version

_SDPA = 'model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="sdpa")'


def _flash(case: Case) -> Finding:
    if case.clue.says("modeling file"):
        fix = (
            "The model's own code imports it. Try a current transformers without `trust_remote_code`, or a "
            "later revision of the model, in which it is optional."
        )
        if not lacks_cuda_or_rocm(case):
            fix += " Or, with an NVIDIA card, install flash-attn: `llmdoctor install --with flash-attn`."
        return case.finding(fix=fix, code=[_SDPA], culprits=["flash-attn"])
    summary = (
        "The program asks for FlashAttention, which cannot run on this machine."
        if lacks_cuda_or_rocm(case)
        else None
    )
    return case.finding(
        summary, code=[_SDPA], culprits=["flash-attn"], confirmed=case.lacks("flash-attn") or None
    )


def _triton(case: Case) -> Finding:
    from doctor.problems.plans import gpu_package_remedy  # loads the planner

    if case.log.has("finegrained_fp8", "FP8 quantized") and lacks_cuda_or_rocm(case) is not False:
        least = quantization("fp8")["transformers"]
        fix = (
            f"Installing Triton only changes the error. transformers {least} and later expand FP8 on a "
            "CPU, except for DeepSeek-V3's shapes, which need `llmdoctor convert MODEL DIR`."
        )
        summary = "This transformers imports Triton for an FP8 checkpoint, even with no GPU."
        return case.finding(
            summary, fix, [keeping_torch(case, f"transformers>={least}")], culprits=["transformers"]
        )
    if lacks_cuda_or_rocm(case):
        fix = (
            "Triton's kernels need a GPU. Turn off `torch.compile`, or leave out the package that "
            "imports Triton."
        )
        return case.finding(fix=fix, culprits=case.clue.packages[:1], confirmed=True if case.host else None)
    if case.system == "windows":
        commands = [case.uninstall("triton"), case.install("--upgrade", "triton-windows")]
        fix = (
            "On Windows, Triton is the package triton-windows. Its README says which release "
            "suits each torch. Or turn torch.compile off."
        )
        planned = gpu_package_remedy(case, "triton-windows", "") if case.lacks("triton-windows") else None
        if planned and planned.changes:
            return replace(planned, summary="", confirmed=True)
        return case.finding(
            fix=fix,
            commands=commands,
            culprits=["triton-windows"],
            confirmed=case.lacks("triton-windows") or None,
        )
    torch = torch_version(case)
    # torch pins the Triton that it was built with, so asking for both gets that one.
    commands = [case.install("triton", f"torch=={torch}" if torch else "torch")] if case.system else []
    return case.finding(commands=commands, culprits=["triton"], confirmed=case.lacks("triton") or None)


def kernel_faults(
    kernels: Iterable[tuple[str, Kernels]], versions: Mapping[str, str], host: Host, torch_build: str
) -> Iterator[Finding]:
    """For each package whose libraries cannot run on the host's NVIDIA cards. The remedy is the caller's."""
    cards = [gpu for gpu in cards_for(host, "cuda") if gpu.compute_capability]
    by_package: dict[str, list[Kernels]] = {}
    for name, held in kernels:
        by_package.setdefault(name, []).append(held)
    for name, each in by_package.items() if cards and cuda_version(torch_build) else ():
        rule, card = package_rules().get(name), best_card(cards)
        used = each[0] if rule and rule.own_cuda else loaded_beside(each, torch_build)
        what, major = f"{name} {versions[name]}", ((used or each[-1]).cuda or "").partition(".")[0]
        least = nvidia.least_driver(f"cu{major}0", host.os)
        if least and host.nvidia_driver and not at_least(host.nvidia_driver, least):
            problem, evidence = "driver-too-old", f"CUDA {major} needs driver {least} or later."
            summary = f"{what} was built for CUDA {major}, which driver {host.nvidia_driver} cannot run."
        elif used is None:
            problem = rule.cuda_problem if rule else "cuda-library-missing"
            evidence = "It looks for that CUDA's libraries, which torch does not bring."
            summary = f"{what} was built for CUDA {major}, and torch brings CUDA {cuda_version(torch_build)}."
        elif not any(used.serve(gpu.compute_capability or "") for gpu in cards):
            too_new = all(number(target) < number(card.compute_capability or "") for target in used.code)
            problem = "gpu-arch-too-new" if too_new else "gpu-arch-too-old"
            summary = f"{what} has no kernels for the {card.name}."
            built = ", ".join(used.code)
            evidence = (
                f"The card's compute capability is {card.compute_capability}, and the code is for {built}."
            )
        else:
            continue
        yield Finding(problem, "error", summary, Remedy(""), evidence=evidence, culprits=(name,))


def _kernels_in_environment(case: EnvironmentCase) -> Iterator[Finding]:
    """Warnings, since transformers runs without these packages."""
    from doctor.problems.plans import gpu_package_remedy  # loads the planner

    versions = {name: package.version for name, package in case.survey.packages.items()}
    told = {name for name, _ in case.survey.unloadable}
    kernels = [(name, held) for name, held in case.survey.kernels if name in versions and name not in told]
    if case.environment.described and not kernels:  # only PyPI's wheels are in the tables
        platform, ruled = users_platform(case.host).name, versions.keys() & package_rules().keys()
        releases = filter(None, (releases_of(name).get(versions[name]) for name in sorted(ruled)))
        kernels = [(one.name, held) for one in releases for held in one.kernels.get(platform, ())]
    for fault in kernel_faults(kernels, versions, case.host, case.environment.torch_build or ""):
        (name,) = fault.culprits
        if fault.problem == "cuda-library-missing" and _has_own_runtime(name, kernels, case):
            continue
        upgrade = case.finding(
            fault.summary, f"Upgrade {name}.", changes=[Change(install=(case.newer(name),))]
        )
        cure = gpu_package_remedy(case, name, fault.summary) or upgrade
        yield replace(fault, severity="warning", remedy=cure.remedy, changes=cure.changes)


def _has_own_runtime(name: str, kernels: Iterable[tuple[str, Kernels]], case: Case) -> bool:
    """CUDA's libraries of another major version can be installed beside torch's."""
    return any(case.installed(f"nvidia-cublas-cu{held.cuda}") for owner, held in kernels if owner == name)


PROBLEMS = [
    Problem(
        "flash-attn-missing",
        "The program asks for FlashAttention, and flash-attn is not installed.",
        "flash-attn runs only on recent GPUs, must be built for the exact torch, and can take an hour "
        "to compile. PyTorch's own attention gives the same answers, and is nearly as fast.",
        "Use PyTorch's own attention. If you do need flash-attn, install a wheel built for your "
        "torch and CUDA, or build it after torch, with ninja and --no-build-isolation.",
        [
            Wording(
                "the package flash_attn{_3|} seems to be not installed",
                "the package for FlashAttention{suffix} doesn't seem to be installed",
                "not found in your environment: ...flash_attn",
                "No module named '{flash_attn|flash-attn|dropout_layer_norm|rotary_emb|fused_dense_lib}",
                "No package metadata was found for flash",
                "name '{_|}flash_{attn|supports}{suffix}' is not defined",
                "assert FLASH_ATTN_{2|3}_AVAILABLE",
                "Please install flash{_|-| }att",
                "You are attempting to use Flash Attention ... with no GPU available",
            ),
            Wording(
                "has been toggled on, but it cannot be used",
                weight=Weight.CAUSE,
                unless=["undefined symbol", "compute capability"],
            ),
            Wording(
                "Failed {building wheel for|to build} flash{-|_}attn",
                "Could not build wheels for flash",
                "Building wheel for flash{-|_}attn ...did not run successfully",
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "import flash_attn ...fail",
                "`flash-attention` package not found",
                "Torch was not compiled with flash attention",
                weight=Weight.WARNING,
            ),
            Wording(
                "flash{_|-| }attn{suffix} is not {installed|available}",
                "Flash{ |}Attention{ 2|2|-2|} is not {installed|available}",
                warns=True,
                when=lambda clue: not clue.says("instead", "fall back", "falling back"),
            ),
            Wording(
                "flash{_|-}attn",
                weight=Weight.HINT,
                when=lambda clue: clue.says("importerror", "nameerror", "not callable"),
            ),
            hint(
                "flash{_|-| }attn",
                "flash{_|-| |}attention",
                complaint=(*ABSENT, "please install", "pip install", "required", "failed to import"),
                unless=["attention instead", "--flash-attn"],
            ),
            hint(
                "flash-attn",
                "flash_attn ",
                "FlashAttention2",
                complaint=FAILED,
                unless=["only support", "padding_side", "does not support", "--flash-attn"],
            ),
            # In llama.cpp, flash_attn is a setting.
            Wording(
                "requires flash{_|-}attn",
                unless=["cache {quantization |}requires flash_attn", "requires flash_attn to be enabled"],
            ),
        ],
        _flash,
    ),
    Problem(
        "triton-missing",
        "The program needs Triton, which is missing or does not match torch.",
        "`torch.compile` and many GPU kernels are built with Triton. torch's GPU builds for Linux bring the "
        "release that they need; no other build does.",
        "On Linux, install the Triton that torch pins. On Windows the package is triton-windows, not "
        "triton. With no GPU, turn off the feature that needs it.",
        [
            Wording(
                "No module named 'triton",
                "Cannot find a working triton installation",
                "TritonMissing",
                "No package metadata was found for triton",
                "not found in your environment: triton",
                "cannot import name '{name}' from 'triton",
                "module 'triton{suffix}' has no attribute",
                "name '{triton|tl}' is not defined",
                "DLL load failed while importing libtriton",
                "Trying to use the triton backend{ and xpu device|}, but it could not be imported",
                "triton version must be >=",
                "Triton is not available for GGUF",
            ),
            Wording(
                "Triton {is |}not {installed|available|found}",
                weight=Weight.WARNING,
            ),
            hint(
                "triton",
                complaint=(
                    "not installed",
                    "not found",
                    "not available",
                    "please install",
                    "pip install",
                    "required",
                    "failed to import",
                    "not import",
                    "too old",
                ),
            ),
            raised_in("/triton/", "/_triton.py", errors="{Import|Attribute}"),
            hint("libtriton", "import triton", "triton.ops", complaint=FAILED),
        ],
        _triton,
        checks=[in_environment(Stage.DEVICE, _kernels_in_environment)],
    ),
]
