"""Compiled code that was built for another torch."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from doctor.facts.finding import Change, Finding
from doctor.facts.known_packages import distribution_meant as vetted
from doctor.planner.builds import pypi_build
from doctor.planner.packages import package_rules
from doctor.planner.pairs import companion_packages, companions
from doctor.planner.releases import releases_of
from doctor.planner.versions import release_satisfies
from doctor.problems.case import Case, Clue, EnvironmentCase
from doctor.problems.problem import (
    FAILED,
    Problem,
    Stage,
    Weight,
    Wording,
    hint,
    in_environment,
    raised_in,
)
from doctor.problems.stack import install_with, keeping_torch, known, torch_version

_COMPANIONS = ("torchvision", "torchaudio", "torchtext", "torchcodec")
_HAVE_KERNELS = (
    "auto-gptq",
    "autoawq",
    "causal-conv1d",
    "deepspeed",
    "exllamav2",
    "flash-attn",
    "gptqmodel",
    "mamba-ssm",
    "torchao",
    "vllm",
    "xformers",
)
_ONLY_FOR_GPUS = ("causal-conv1d", "exllamav2", "mamba-ssm", "xformers")
_OWNERS = {"flash_attn": "flash-attn", "xformers": "xformers", "vllm": "vllm", "exllamav2_ext": "exllamav2"}
# Other projects have borrowed these with their names, so they count only where auto-gptq is installed.
_AUTO_GPTQ_KERNELS = ("/autogptq_", "/exllama_kernels.", "/exllamav2_kernels.")
_TORCH_SYMBOL = (
    "undefined symbol: _Z{suffix}{3c10|2at|5torch|6caffe2}",
    "undefined symbol: {aoti_torch|torch_library|torch_list|THP}",
    "Symbol not found: _{aoti_torch|torch_library|torch_list|THP}",
    "Symbol not found: __Z{suffix}{3c10|2at|5torch}",
)


def _companion(clue: Clue) -> str | None:
    named = (name for name in _COMPANIONS if clue.says(name) or name in clue.packages[:2])
    return next(named, None)


def binary_owner(clue: Clue) -> str | None:
    """The package whose binary failed: the one whose folder holds it, else the innermost frame's."""
    if folder := re.search(r"-packages/(\w+)/", clue.line):
        return folder[1]
    # A binary at the top of site-packages is not named after its package.
    named = (package for binary, package in _OWNERS.items() if clue.says(binary))
    return next(named, None) or next(iter(clue.packages), None)


def _in_torch(clue: Clue) -> bool:
    return clue.says("/torch/lib/", "/torch/_c.") and not clue.says("referenced from")


def _mismatched_companion(case: Case) -> Finding:
    name, torch = _companion(case.clue) or "torchvision", torch_version(case)
    version = companions(torch).get(name) if torch else None
    have = case.installed(name)
    summary = (
        f"{name}{f' {have}' if have else ''} was built for another torch{f' than {torch}' if torch else ''}."
    )
    matching = f"install the {name} that matches your torch: both in one command, from one index."
    if not version and not case.log.has("transformers"):  # so the program itself uses it
        fix = f"Re{matching} This finds that release:"
        return case.finding(summary, fix, [case.doctor("fix")], culprits=[name])
    if not version:
        fix = f"Language models do not need {name}: remove it. If you use it, {matching}"
        return case.finding(summary, fix, [case.uninstall(name)], culprits=[name])
    fix = (
        f"Install {name} {version}, from where torch came. Language models do not need it, so removing "
        "it also works."
    )
    confirmed = True if have and have.partition("+")[0] != version else None
    # A torch with a local label came from a source of its own, and `fix` knows the sources.
    command = (
        case.doctor("fix")
        if "+" in (torch or "")
        else case.install("--force-reinstall", "--no-deps", f"{name}=={version}")
    )
    return case.finding(summary, fix, [command], culprits=[name], confirmed=confirmed)


def _suitable_auto_gptq(case: Case) -> str | None:
    last = known("last-auto-gptq")
    suits = (torch_version(case) or "").startswith(f"{last['torch']}.") and (
        case.environment is not None and case.environment.torch_build == last["build"]
    )
    return last["version"] if suits and case.installed("auto-gptq") != last["version"] else None


def _mismatched_extension(case: Case) -> Finding:
    from doctor.problems.plans import gpu_package_remedy  # loads the planner

    package = vetted(binary_owner(case.clue))
    if not package and case.clue.says(*_AUTO_GPTQ_KERNELS) and case.installed("auto-gptq"):
        package = "auto-gptq"
    if not package or package not in _HAVE_KERNELS:
        return case.finding(commands=[case.doctor("check", "--deep")])
    summary = f"{package} was built for another torch than the installed one."
    if package == "vllm":
        fix = (
            "Each vLLM needs exactly the torch that it pins, in a build for its CUDA. Give it an environment "
            "of its own:"
        )
        return case.finding(summary, fix, [install_with(case.target, package)], culprits=[package])
    if package == "auto-gptq" and (release := _suitable_auto_gptq(case)):
        fix = f"Install auto-gptq {release}, its last release, which was built for this torch."
        return case.finding(summary, fix, [keeping_torch(case, f"auto-gptq=={release}")], culprits=[package])
    if package in _ONLY_FOR_GPUS and case.environment and case.environment.torch_build in ("cpu", "mps"):
        fix = "Its kernels are for GPUs that this build of torch cannot use, so no release fits. Remove it."
        return case.finding(summary, fix, [case.uninstall(package)], culprits=[package])
    if package in ("auto-gptq", "autoawq"):
        fix = (
            "It is no longer maintained, and has no build for a recent torch. Remove it: a current "
            "transformers uses gptqmodel."
        )
        return case.finding(summary, fix, [case.uninstall(package)], culprits=[package])
    if package == "flash-attn":
        fix = (
            "Remove it, and transformers uses PyTorch's own attention. To keep it, reinstall flash-attn "
            "from a wheel built for this torch and its C++ ABI (for torch 2.6 or older, flash-attn "
            "2.7.4.post1 or earlier), or with --no-build-isolation --no-cache-dir."
        )
        return case.finding(summary, fix, [case.uninstall(package)], culprits=[package])
    if package in package_rules() and package_rules()[package].binds_torch:
        return gpu_package_remedy(case, package, summary) or case.finding(summary, culprits=[package])
    return case.finding(
        summary,
        commands=[case.uninstall(package), keeping_torch(case, "--no-cache-dir", package)],
        culprits=[package],
    )


def _unloadable(case: EnvironmentCase) -> Iterator[Finding]:
    survey = case.survey
    told = {
        "torch",
        *(damage.package for damage in survey.damage),
        *(wheel.package for wheel in survey.foreign),
    }
    for name, fault in survey.unloadable:
        if name not in told:
            fatal = case.fails_in(name)
            finding = replace(
                _for_another_torch(case, name), evidence="" if fatal else case.why_unloadable(fault)
            )
            yield case.weighed(finding, fatal=fatal)


def _by_version(case: EnvironmentCase) -> Iterator[Finding]:
    """A pasted list has no files to read, but each torchvision and torchaudio names its torch."""
    torch = case.installed("torch")
    for name in (
        companion_packages() if torch and case.environment.described and not case.survey.unloadable else ()
    ):
        release = releases_of(name).get((case.installed(name) or "").partition("+")[0])
        if release and torch and not release_satisfies(torch, bound := release.requires.get("torch", "")):
            evidence = f"{name} {release.version} was built for torch{bound}."
            yield replace(_for_another_torch(case, name), evidence=evidence, severity="warning")


def _for_another_torch(case: EnvironmentCase, name: str) -> Finding:
    from doctor.problems.plans import gpu_package_remedy  # loads the planner

    summary = f"{case.named(name)} was built for another torch or CUDA than {case.named('torch')}."
    problem = "torch-companion-mismatch" if name.startswith("torch") else "extension-abi-mismatch"
    advice, changes = _cure(name, case)
    rule = package_rules().get(name)
    if (
        rule
        and rule.binds_torch
        and (planned := gpu_package_remedy(case, name, summary))
        and planned.remedy.commands
    ):
        removal = (*planned.changes, Change(uninstall=(name,))) if planned.changes else ()
        return replace(planned, problem=problem, culprits=(name, "torch"), changes=removal)
    return case.finding(summary, advice, culprits=[name, "torch"], problem=problem, changes=changes)


def _cure(name: str, case: EnvironmentCase) -> tuple[str, list[Change]]:
    torch, build = case.installed("torch") or "", case.environment.torch_build
    matching, removal = companions(torch, build or "").get(name), [Change(uninstall=(name,))]
    from_pypi = build == pypi_build(torch, case.host.os, case.environment.arch or case.host.arch)
    if matching is None:
        # The installer picks the release that declares this torch, if there is one.
        declares = any(c[:2] == (name, "torch") for c in case.survey.conflicts) and from_pypi
        other = Change(uninstall=(name,), install=(name, f"torch=={torch}"))
        if declares:
            return f"Install the {name} that was made for this torch.", [other, *removal]
        return f"Remove {name}, or install a build of it that was made for torch {torch}.", removal
    supply, version = case.supply(), matching if from_pypi else f"{matching}+{build}"
    if case.survey.packages["torch"].installer == "conda":
        return f"Remove it, and if you need {name}, install it with conda, as torch was.", removal
    if not from_pypi and supply.has_wheel("torch", torch) and not supply.has_wheel(name, version):
        return (
            f"Remove {name}. Your package sources lack {name} {version}, which goes with this torch.",
            removal,
        )
    index = None if from_pypi or supply.has_wheel(name, version) else build
    change = Change(reinstall=(f"{name}=={version}",), torch_build=index)
    return f"Install {name} {matching}, which goes with this torch.", [change, *removal]


PROBLEMS = [
    Problem(
        "torch-companion-mismatch",
        "torchvision or torchaudio was built for another torch.",
        "Each is compiled against one torch release and one CUDA. transformers imports them when they are "
        "installed, so a wrong one breaks even a text model, under a last line that names something else.",
        "Install the release that belongs to your torch, from the same index, or remove the package.",
        [
            Wording(
                "operator torchvision::{suffix} does not exist",
                "Detected that PyTorch and Torch{Audio|vision} were compiled with different CUDA",
                "Couldn't load custom C++ ops",
                "partially initialized module 'torchvision' ...has no attribute 'extension'",
                "partially initialized module 'torchaudio' ...has no attribute 'lib'",
                "Could not run 'torchvision::",
                "No such operator torch{vision|audio}::",
                "'_OpNamespace' 'torch{vision|audio}' object has no attribute",
                "Could not load this library: ...torch{audio|text|vision}",
                "Could not find module '...libtorch{audio|text}",
                "torchvision=={found} is incompatible with torch",
                "Could not load libtorchcodec",
                weight=Weight.CAUSE,
            ),
            Wording(
                *_TORCH_SYMBOL,
                "[WinError 127]",
                when=_companion,
                unless=["Failed to load image Python extension"],
                weight=Weight.CAUSE,
            ),
            Wording(
                "has no attribute '{register_fake|_custom_ops}",
                "No module named 'torch._custom_ops",
                "cannot import name '{name}' from 'torch",
                when=lambda clue: (
                    clue.raised_in("/torchvision/", "/torchaudio/") and not clue.says("from torchvision")
                ),
                weight=Weight.CAUSE,
            ),
            Wording(
                "lib{torch|c10}{suffix}: cannot open shared object file",
                when=lambda clue: clue.is_exception and _companion(clue),
                weight=Weight.CAUSE,
            ),
            Wording(
                "operator torch{vision|audio}::",
                "Please install the Torch{Audio|vision} version that matches",
                "reinstall torchvision so that it matches",
                "your PyTorch and torchvision versions are incompatible",
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "Failed to load image Python extension",
                "torch{vision|audio} {suffix} requires torch=={needed}",
                weight=Weight.WARNING,
            ),
            hint(
                "torch{vision|audio}",
                complaint=("incompatible", "mismatch", "not compatible", "different", "not match"),
            ),
            raised_in("torchvision/extension", "torchvision/_meta_reg", "torchaudio/_extension"),
            hint("libtorch{audio|vision|text}", complaint=FAILED),
        ],
        _mismatched_companion,
        checks=[in_environment(Stage.EXTENSIONS, _unloadable), in_environment(Stage.EXTENSIONS, _by_version)],
    ),
    Problem(
        "extension-abi-mismatch",
        "A compiled extension was built for another torch than the installed one.",
        "flash-attn, xformers, vLLM and their like link against one torch release's C++ interface. Changing "
        "torch breaks them, and pip's cache then serves the same stale build again.",
        "Install the build of the extension that matches torch, without the cache, or the torch that the "
        "extension pins.",
        [
            Wording(
                *_TORCH_SYMBOL,
                "xFormers can't load C++/CUDA extensions",
                "xFormers wasn't build with CUDA support",
                "'_OpNamespace' '{_C|_moe_C|_C_cache_ops|_vllm_fa2_C|xformers}' object has no attribute",
                "DLL load failed while importing {flash_attn|exllama|_fused|_qattn|awq_|autogptq}",
                "Skipping import of cpp extensions due to incompatible torch version",
                "{flash_attn|exllama|awq|_kernels|_cuda.cpython|_C.abi3|_C.cpython}...so: "
                "undefined symbol: _Z",
                when=lambda clue: not _companion(clue) and not _in_torch(clue),
            ),
            Wording(
                "undefined symbol: _Z",
                weight=Weight.SYMPTOM,
                unless=["Failed to load image Python extension"],
            ),
            Wording(
                "Please reinstall xformers",
                "operator wasn't built - see `python -m xformers.info`",
                "xFormers was built for",
                "Tried to instantiate class '_{core_|}C.",
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "lib{torch_cuda|torch_cuda_cu|torch_cuda_cpp|c10_cuda}.so: cannot open shared object file",
                weight=Weight.SYMPTOM,
                when=lambda clue: not _companion(clue) and not _in_torch(clue),
            ),
            Wording("undefined symbol:", weight=Weight.HINT),
            hint(
                "{built|compiled} {for|against|with} {a different |an older |another |}{torch|PyTorch}",
                "ABI {mismatch|incompatib}",
                complaint=("",),
            ),
            hint(
                "import {from |}vllm._C",
                "sgl_kernel",
                "xformers._C",
                "exllamav2_ext",
                "_GLIBCXX_USE_CXX11_ABI",
                "Symbol not found:",
                complaint=FAILED,
                unless=["Error building extension"],
            ),
        ],
        _mismatched_extension,
        ("flash-attn-missing", "quant-backend-missing"),
    ),
]
