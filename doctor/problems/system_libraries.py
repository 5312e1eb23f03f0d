"""The system's own libraries."""

from __future__ import annotations

import posixpath
import re
import sys

from doctor.facts.finding import Finding
from doctor.facts.known_packages import distribution_meant
from doctor.problems.binaries import binary_owner
from doctor.problems.case import Case
from doctor.problems.commands import conda_command
from doctor.problems.problem import ABSENT, FAILED, Problem, Weight, Wording, hint
from doctor.problems.stack import keeping_torch
from doctor.problems.system_packages import system_install

_CONDA_HOME = r"\.?(?:(?:mini|ana)?conda\d?|miniforge\d?|mambaforge|micromamba)"
_CONDA_FOLDER = rf"((?:/[^\s:()/]{{1,80}}){{0,12}}?/{_CONDA_HOME}(?:/envs/[^\s:/]{{1,80}})?)/(?:bin|lib)/"


def _conda_prefix(case: Case) -> str | None:
    if case.environment and case.environment.kind == "conda":
        return case.environment.prefix
    # A virtual environment that was made from conda's Python loads that installation's libraries.
    folder = re.search(_CONDA_FOLDER, case.log.folded[case.clue.number][:1000])
    return folder[1] if folder else None


def _old_cpp_library(case: Case) -> Finding:
    summary = "The C++ library that gets loaded, libstdc++, is older than the package needs."
    culprits = [distribution_meant(binary_owner(case.clue))]
    prefix = _conda_prefix(case)
    if not prefix and not case.log.has("conda", "miniforge", "/envs/"):
        return case.finding(summary, culprits=culprits)

    def conda(verb: str) -> str:
        return conda_command(
            [verb, "-c", "conda-forge"], prefix, ["libstdcxx-ng"], case.target, case.environment
        )

    loaded = re.search(r"(/[^\s:]{0,400}libstdc\+\+\.so\.6): version", case.clue.line)
    if not loaded or not posixpath.normpath(loaded[1]).startswith(("/lib", "/usr/lib")):
        # To `install`, the old release that is there is good enough.
        return case.finding(summary, "Upgrade conda's own copy.", [conda("update")], culprits=culprits)
    fix = (
        "The system's copy was loaded before conda's, as happens when pip's torch is imported first. Make "
        "sure that conda has one, and have it loaded first with LD_PRELOAD."
    )
    preload = [case.set("LD_PRELOAD", f"{prefix}/lib/libstdc++.so.6")] if prefix else []
    return case.finding(summary, fix, [conda("install"), *preload], culprits=culprits)


def _system_library(case: Case) -> Finding:
    if case.clue.says("glibcxx", "cxxabi"):
        return _old_cpp_library(case)
    needed, package = case.fact("needed"), binary_owner(case.clue)
    if case.clue.says("glibc_") and needed:
        from doctor.planner.versions import at_least

        libc = case.host.libc if case.host else None
        summary = f"The package needs glibc {needed}{f', and this system has {libc}' if libc else ''}."
        return case.finding(
            summary,
            culprits=[distribution_meant(package)],
            confirmed=not at_least(libc, needed) if libc else None,
        )
    if case.clue.says("expected in:", "running os", "built for mac"):
        fix = "Update macOS. If this Mac cannot be updated, install an older release of the package."
        summary = f"The package was built for a newer macOS{f' ({needed})' if needed else ''}."
        return case.finding(summary, fix, culprits=[distribution_meant(package)])
    return case.finding()


def _windows_dll(case: Case) -> Finding:
    module = re.search(r"while importing (\w+)", case.clue.line)
    if module and module[1] in sys.stdlib_module_names:
        return case.finding(
            f"{module[1]} is a part of Python itself, and a library that came with it is not found.",
            "With conda, activate the environment before you start Python. If the error stays, repair or "
            "reinstall this Python; take no DLL from a download site.",
        )
    commands = system_install("c-runtime", case.target)
    if case.log.has("fbgemm.dll"):
        fix = (
            "torch 2.4.0 needs an OpenMP library that it does not bring. Upgrade torch, or go back to 2.3.1; "
            "take no DLL from a download site."
        )
        return case.finding(fix=fix, commands=[*commands, case.doctor("fix")], culprits=["torch"])
    return case.finding(commands=commands, culprits=[distribution_meant(binary_owner(case.clue))])


def _two_runtimes(case: Case) -> Finding:
    if case.clue.says("libomp140") and (
        case.installed("faiss-cpu") or (not case.environment and case.log.has("faiss"))
    ):
        return case.finding(
            "This faiss-cpu brings an OpenMP runtime that cannot be loaded beside torch's.",
            "Upgrade it: current releases use one that can.",
            [keeping_torch(case, "faiss-cpu", upgrade=True)],
            culprits=["faiss-cpu"],
        )
    if case.environment and case.environment.kind != "conda":
        return case.finding(
            fix="Two of these wheels each bring one, so a fresh environment from pip would fail too. Upgrade "
            "them; failing that, use them in separate processes, or install both from conda-forge."
        )
    return case.finding(commands=["llmdoctor install"])


PROBLEMS = [
    Problem(
        "system-library-too-old",
        "The system is older than the one that the package was built for.",
        "A binary needs at least the glibc, libstdc++ or macOS that it was built on. glibc cannot be "
        "upgraded apart from the system, and trying can leave it unable to start.",
        "Install an older release of the package, or another build of it: conda-forge's in place of PyPI's, "
        "or the other way round. Or build it here. Otherwise use a container or a newer system.",
        [
            Wording(
                "version `GLIBC_{needed}' not found",
                "version `{GLIBCXX|CXXABI|GCC|GOMP|OPENSSL}_{suffix}' not found",
                "which is newer than running OS",
                "built for {macOS|Mac OS X} {needed}",
                "Your system has an unsupported version of sqlite3",
                "You're trying to build PyTorch with a too old version of GCC",
                "ImportError: urllib3 v2{.0|} only supports OpenSSL",
                weight=Weight.CAUSE,
            ),
            Wording(
                "Expected in:.../{System/Library|usr/lib/libc++}",
                beside=["Symbol not found:"],
                weight=Weight.CAUSE,
            ),
            hint("glibc", "libstdc++", complaint=("too old", "not found", "require", "or newer", "or later")),
            hint("macOS {1|2}", complaint=("or newer", "or later", "requires")),
            hint("GLIBC", "CXXABI", "libc.so.6", "libstdc++.so", complaint=FAILED),
        ],
        _system_library,
        ("bitsandbytes-setup", "llama-cpp-build", "flash-attn-missing", "quant-backend-missing"),
    ),
    Problem(
        "windows-dll",
        "Windows cannot load one of the package's libraries.",
        "Windows names the library that it was asked for, not the missing one that this depends on. That "
        "is most often the Visual C++ runtime, absent or old, or an old copy of it that another package "
        "loaded first.",
        "Install the current Visual C++ runtime. If the error stays, import torch before other packages "
        "such as PyQt, or reinstall the package.",
        [
            Wording(
                "Error loading ...dll' or one of its dependencies",
                "Microsoft Visual C++ Redistributable is not installed",
                "{VCRUNTIME|MSVCP|VCOMP}140{suffix}.dll",
            ),
            Wording(
                "DLL load failed",
                "[WinError {126|127|182|193|1114}]",
                "LoadLibrary failed with error {126|127|1114}",
                "(or one of its dependencies). Try using the full path",
                "0xC0000{135|139|142|07B}",
                "3221225781",
                "1073741515",
                weight=Weight.SYMPTOM,
            ),
            hint(".dll", complaint=(*ABSENT, "error loading")),
            hint(
                "WinError {126|127|1114}",
                "LoadLibrary",
                "The specified module could not be found",
                "dynamic link library",
                complaint=("",),
            ),
            hint("{c10|fbgemm|shm|torch_python|torch_cuda|caffe2_nvrtc|asmjit}.dll", complaint=FAILED),
        ],
        _windows_dll,
    ),
    Problem(
        "openmp-duplicate",
        "Two OpenMP runtimes are loaded into one process.",
        "conda's MKL and wheels such as torch and faiss each bring one. KMP_DUPLICATE_LIB_OK only "
        "silences the check, and results can then be wrong.",
        "Install NumPy, torch and their like from one source, all from pip or all from conda-forge, in a "
        "fresh environment. KMP_DUPLICATE_LIB_OK=TRUE gets past the check, at the risk of wrong results.",
        [
            Wording(
                "Error #15: Initializing",
                "but found lib{iomp|omp}{suffix} already initialized",
                "multiple copies of the OpenMP runtime have been linked",
                "MKL_THREADING_LAYER=INTEL is incompatible with libgomp",
            ),
            Wording(
                "in omp_set_num_threads",
                "__kmp_{register_library_startup|abort_process|suspend}",
                "KMP_DUPLICATE_LIB_OK=TRUE to allow",
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "Found Intel OpenMP ('libiomp') and LLVM OpenMP ('libomp') loaded", weight=Weight.WARNING
            ),
            hint(
                "OpenMP runtime",
                "KMP_DUPLICATE_LIB_OK",
                "libiomp5",
                complaint=("multiple", "duplicate", "already", "conflict"),
            ),
            hint("OMP: Error", complaint=FAILED),
        ],
        _two_runtimes,
    ),
]
