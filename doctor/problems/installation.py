"""Installed packages whose files are damaged."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from doctor.data import load
from doctor.facts.environment import Damage
from doctor.facts.finding import Change, Finding
from doctor.facts.known_packages import distribution_meant
from doctor.problems.case import Case, Clue, EnvironmentCase
from doctor.problems.interpreter import built_without
from doctor.problems.names import MODULE_NOT_FOUND, NAME_NOT_FOUND, top
from doctor.problems.problem import Problem, Stage, Weight, Wording, hint, in_environment

_FILES_SHOWN = 3


def _stale_metadata(case: EnvironmentCase) -> Iterator[Finding]:
    """Of two versions of one package, Python reads whichever the file system lists first."""
    survey = case.survey
    for real, stale in survey.duplicates:
        name, seen = real.name, case.environment.packages[real.name]
        misled = seen != real and survey.failure is not None and survey.failure.kind == "raised"
        refused = any(conflict.name == name for conflict in survey.refused)
        fatal = refused or case.fails_in(name) or (misled and name == "torch")
        if not fatal and name not in survey.watched:
            continue
        folders = [str(package.metadata_dir) for package in stale]
        unfit = fatal and any(conflict.name == name for conflict in survey.conflicts)
        change = Change(install=(case.bounded(name),) * unfit, renames=_set_aside(folders))
        finding = case.finding(
            f"{name} {real.version} is installed, and the metadata of {stale[0].version} was left beside it.",
            "Set the stale metadata aside" + (", and install a version that fits." if unfit else "."),
            culprits=[name, *folders],
            evidence=f"Python takes it for {seen.version}.",
            changes=[change],
        )
        yield case.weighed(finding, fatal=fatal)


def _set_aside(folders: Sequence[str]) -> tuple[tuple[str, str], ...]:
    return tuple((folder, f"{folder}.stale") for folder in folders)


def _foreign_wheels(case: EnvironmentCase) -> Iterator[Finding]:
    environment = case.environment
    for name, tag, differs in case.survey.foreign:
        if not (fatal := case.fails_in(name)) and name not in case.survey.watched:
            continue
        here = (
            f"Python {environment.version}"
            if differs == "python"
            else f"{case.host.os} on {environment.arch}"
        )
        # The newest release may have no wheel for this Python, which is how the other one came here.
        other = [] if name == "torch" else [Change(uninstall=(name,), install=(case.bounded(name),))]
        finding = case.finding(
            f"{case.named(name)} was built for {tag}, and this is {here}.",
            f"Install the {name} that was built for this Python.",
            culprits=[name],
            changes=[case.reinstalling(name), *other],
        )
        yield case.weighed(finding, fatal=fatal)


def _damaged_files(case: EnvironmentCase) -> Iterator[Finding]:
    survey = case.survey
    for damage in survey.damage:
        name, files = damage.package, [*damage.short, *damage.missing]
        if not (fatal := _is_fatal(damage, case)) and name not in survey.watched:
            continue
        files.sort(key=lambda file: survey.failure is None or file != survey.failure.file)
        counts = {"missing": len(damage.missing), "cut short": len(damage.short)}
        state = " and ".join(f"{n} {'file' if n == 1 else 'files'} {how}" for how, n in counts.items() if n)
        again = replace(case.reinstalling(name), uncached=damage.shared)
        finding = case.finding(
            f"{case.named(name)} has {state}.",
            f"Install {name} again." + (" If the disk is full, make room first." if damage.short else ""),
            culprits=[name, *files[:_FILES_SHOWN]],
            evidence="\n".join(map(case.short, files[:_FILES_SHOWN])),
            changes=[again, *(case.removing(name) if fatal else ())],
        )
        yield case.weighed(finding, fatal=fatal)


def _is_fatal(damage: Damage, case: Case) -> bool:
    failure = case.survey.failure
    if failure is None:
        return False
    files = {*damage.missing, *damage.short}
    if failure.file in files or any(step.file in files for step in failure.steps):
        return True
    if failure.kind == "unloadable":
        return failure.library in map(os.path.basename, files)
    return failure.package == damage.package and failure.kind != "numpy"


def _lost_metadata(case: EnvironmentCase) -> Iterator[Finding]:
    survey = case.survey
    for name in sorted(survey.watched):
        if not (package := survey.packages[name]).readable:
            fatal = name == "torch" or any(conflict.name == name for conflict in survey.refused)
            yield case.finding(
                f"{name} has lost its metadata, so nothing can tell its version.",
                f"Install {name} again.",
                culprits=[name, package.metadata_dir],
                changes=[replace(case.reinstalling(name), renames=_set_aside([str(package.metadata_dir)]))],
                severity="error" if fatal else "warning",
            )


def _misses_itself(clue: Clue) -> bool:
    """A package cannot find a part of itself."""
    part = "name" in clue.facts or "." in clue.facts["module"]
    if clue.says("has no attribute"):  # only while it is being imported, by nothing but itself
        return clue.packages == [top(clue)] and clue.frames[0].package == top(clue) and _importing(clue)
    # transformers' lazy loader only repeats the error of whichever module it was loading.
    return part and clue.packages[:1] == [top(clue)] and clue.frames[0].function != "_get_module"


def _importing(clue: Clue) -> bool:
    entry = [frame for frame in clue.frames if frame.package][-1]
    return entry.path.endswith(f"{top(clue)}/__init__.py") and not clue.log.has("in __getattr__")


def _broken(case: Case) -> Finding:
    if case.fact("standard"):
        optional = load("packages")["optional_stdlib"]["modules"]
        if lost := [module for module in optional if case.clue.says(module.lstrip("_"))]:
            return built_without(case, lost)
        fix = "Install another Python, or the library's development package and then build this Python again."
        return case.finding("This Python was built without a part of its standard library.", fix)
    if case.clue.raised_in("packaging/version.py"):  # it was only handed the version of another
        fix = "Restart Python. If the error stays, this finds that package, and installs it again:"
        return case.finding("A package has lost its version number.", fix, [case.doctor("fix")])
    path = re.search(r"-packages/(\w+)", case.clue.line)
    named = [case.fact("package"), case.fact("module"), path and path[1], *case.clue.packages[:1]]
    package = next(filter(None, map(distribution_meant, named)), None)
    summary = f"{package}'s installed files are damaged, or mixed from two releases." if package else None
    # A forced reinstall leaves stale metadata behind, and would fetch another build of torch.
    if (
        package
        and package != "torch"
        and not case.clue.says("found=none", "invalid distribution", "metadata")
    ):
        return case.finding(
            summary,
            f"Install {package} again, and restart Python. If that release lacks the file, upgrade it.",
            [case.reinstall(package)],
            culprits=[package],
        )
    return case.finding(summary, commands=[case.doctor("fix")], culprits=[package])


PROBLEMS = [
    Problem(
        "broken-install",
        "An installed package's files are damaged, missing or mixed from two releases.",
        "An interrupted install, a full disk, an upgrade while Python was running, or pip and conda "
        "writing to one folder leave a package that is listed as installed and does not work.",
        "Restart Python. If the error stays, remove the package's folder and stale metadata, and "
        "install it again; `llmdoctor fix` does that. If the release itself lacks the file, upgrade it.",
        [
            Wording(
                "Unable to compare versions for {package}{specifier}: need=... found=None",
                "invalid ELF header",
                "{.so|.so.1|.so.2|.so.8|.so.9|.so.11|.so.12|.so.13}: {file too short|cannot read file "
                "data|ELF load command}",
                "libtorch{suffix}.{so|dylib}: cannot open shared object file",
                "Library not loaded: @{rpath|loader_path}/libtorch",
                "libtorch_global_deps.{so|dylib}",
                "/torch/lib/lib{library}: undefined symbol: _Z{suffix}{3c10|2at|5torch|6caffe2}",
                "Failed to load PyTorch C extensions",
                "/torch/_C.{suffix}: undefined symbol",
                "Importing the numpy C-extensions failed",
                "Unable to find torch_shm_manager",
                "no RECORD file was found for {package}",
                "uninstall-no-record-file",
                "No such file or directory: '...dist-info/{METADATA|RECORD}",
                "function '{symbol}' already has a docstring",
                "Only a single TORCH_LIBRARY can be used to register the namespace",
                "generic_type: {type|cannot initialize type} '{name}' is already",
                "{package}.__spec__ is {None|not set}",
                "module 'torch' has no attribute '{version|__version__|Tensor|cuda|nn|_C|_utils|tensor}'{$}",
                "Could not find a suitable TLS CA certificate bundle",
                "bad marshal data",
                when=lambda clue: (
                    not clue.says("libtorch_cuda.so: cannot", "libtorch_cuda_c", "bitsandbytes")
                ),
            ),
            Wording(
                "name '_C' is not defined",  # other projects give their own extension that name too
                when=lambda clue: not clue.frames or clue.raised_in("/torch/"),
            ),
            Wording(
                "No module named '{_lzma|_bz2|_ctypes|_sqlite3|_ssl|encodings}'",
                "ssl module in Python is not available",
                "The 'ssl' module is unavailable but required",
                standard="yes",
            ),
            Wording(*NAME_NOT_FOUND, MODULE_NOT_FOUND, when=_misses_itself),
            Wording(
                "No module named "
                "'{torch._C|torch.version|pydantic_core._pydantic_core|regex._regex|tokenizers.tokenizers}'",
                "No module named "
                "'{safetensors._safetensors_rust|numpy.core._multiarray_umath|numpy._core._multiarray_umath}'",
                "cannot import name '{name}' from '{module}' (unknown location)",
                "source code string cannot contain null bytes",
                unless=["multiarray failed to import"],
                when=lambda clue: distribution_meant(top(clue)) or not top(clue),
            ),
            Wording(
                "expected string or bytes-like object",
                when=lambda clue: clue.raised_in("packaging/version.py"),
            ),
            Wording(
                "No module named 'torch.{utils|nn|cuda|autograd|optim|backends}'{$}",
                "cannot import name '{_C|nn|Tensor}' from 'torch'",
                "Failed to read metadata from installed package",
                "Your {package} install is incomplete",
                "Installation of {package} was interrupted and the package may be corrupt",
                "Could not remove incomplete installation of {package}",
            ),
            Wording(
                "Fatal Python error: Bus error",
                beside=["in create_module", "in _load_global_deps"],
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "Importing the multiarray numpy extension module failed",
                "Unable to compare versions for",
                "No module named '{torchgen|functorch._C|pip._internal|pip._vendor|_distutils_hack}",
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "Directory not empty: ...site-packages",
                "is not a valid distribution",
                "PackageNotFoundError ... METADATA",
                "Invalid version: ''",
                weight=Weight.SYMPTOM,
                beside=["-packages/"],
            ),
            Wording("Ignoring invalid distribution", weight=Weight.WARNING),
            Wording(
                "partially initialized module '{module}",
                weight=Weight.HINT,
                when=lambda clue: distribution_meant(top(clue)),
            ),
            hint("reinstall", complaint=("corrupt", "broken", "damaged", "incomplete")),
        ],
        _broken,
        checks=[
            in_environment(Stage.FILES, check)
            for check in (_stale_metadata, _foreign_wheels, _damaged_files, _lost_metadata)
        ],
    ),
]
