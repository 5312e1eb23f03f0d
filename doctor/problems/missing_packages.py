"""Packages that are not installed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from doctor.data import load
from doctor.facts.environment import normalised
from doctor.facts.finding import Change, Finding, Remedy
from doctor.facts.known_packages import distribution_meant, is_known
from doctor.facts.requirements import name_of
from doctor.planner.pairs import transformers_for
from doctor.planner.versions import satisfies
from doctor.problems.case import Case, Clue, EnvironmentCase
from doctor.problems.names import MODULE_NOT_FOUND, top
from doctor.problems.numpy_abi import NO_NUMPY
from doctor.problems.problem import Problem, Stage, Weight, Wording, hint, in_environment
from doctor.problems.stack import keeping_torch, known, planned_stack
from doctor.problems.system_packages import need_for, system_install

OWN_MODULES = (
    "utils",
    "src",
    "models",
    "model",
    "config",
    "app",
    "main",
    "lib",
    "modules",
    "data",
    "helpers",
    "common",
)
_NO_RELEASE = "satisfies the requirement {package} (from versions: none)"
_IN_EVERY_PYTHON = ("json", "os", "re", "logging", "collections", "functools")
_BUILDS_ON_TORCH = "{install|installing|building|build|sync} ...{flash-attn|flash_attn|causal-conv1d|mamba}"
# What a package says when it lacks the system's library or program that it wraps.
_OF_THE_SYSTEM = {
    "espeak": ["espeak not installed on your system"],
    "libmagic": ["failed to find libmagic"],
    "libsndfile": ["sndfile library not found"],
    "pandoc": ["No pandoc was found", "install pypandoc wheels with included pandoc"],
    "poppler": ["Is poppler installed and in PATH"],
    "portaudio": [
        "PortAudio library not found",
        "portaudio.h: No such file",
        "'portaudio.h' file not found",
        "Building wheel for pyaudio ... did not run",
    ],
    "tesseract": ["tesseract is not installed or it's not in your PATH"],
}


def _no_torch(case: EnvironmentCase) -> Finding:
    advice, changes = planned_stack(case, "Install the torch that suits this machine.")
    remedy = Remedy(advice) if isinstance(advice, str) else advice
    summary = "torch is not installed in this environment."
    return case.finding(summary, remedy.summary, remedy.commands, culprits=["torch"], changes=changes)


def _no_transformers(case: EnvironmentCase, torch: str) -> Finding:
    version = transformers_for(torch, case.environment.series)
    return case.finding(
        "transformers is not installed in this environment.",
        f"Install a transformers that works with {case.named('torch')}.",
        culprits=["transformers"],
        changes=[Change(install=(f"transformers<={version}" if version else "transformers",))],
    )


def _no_stack(case: EnvironmentCase) -> Iterator[Finding]:
    absent = [
        name for name in ("torch", "transformers") if case.lacks(name) and name not in case.survey.importable
    ]
    if "torch" in absent and case.evidence.required:
        yield _no_torch(case)
    elif "transformers" in absent and (torch := case.installed("torch")):
        yield replace(
            _no_transformers(case, torch), severity="error" if case.evidence.required else "warning"
        )


def _needed_in_use(case: EnvironmentCase) -> Iterator[Finding]:
    """transformers imports without these, and stops when ordinary code reaches them."""
    told = {name for finding in case.found for name in finding.culprits[:1]}
    for row in load("packages")["needed_in_use"]["rows"]:
        name = row["package"]
        least, have = case.survey.minimums.get(name), case.installed(name)
        if (
            not (least and case.installed("torch"))
            or name in told
            or (have and satisfies(have, f">={least}"))
        ):
            continue
        wanted = f"{name} {least} or newer" if have else name
        yield case.finding(
            f"{case.named('transformers')} needs {wanted} for {row['for']}, and "
            + (f"{have} is installed." if have else "it is not installed."),
            f"{'Upgrade' if have else 'Install'} {name}, if your code uses {row['for']}.",
            culprits=[name, "transformers"],
            problem="dependency-version-conflict" if have else "package-missing",
            changes=[Change(install=(case.bounded(name, f">={least}"),))],
            severity="warning",
        )


def _unlisted(case: Case, name: str) -> Finding:
    """Anyone can publish under a module's name, so no command installs it."""
    name = "" if name.startswith("-") else name  # an option of a pip command
    outer, _, part = name.partition(".")
    if part and case.fact("module"):  # Python names the first step that fails
        summary = f"{outer} is there, but has no part named {part}."
        fix = (
            f"It may be another release of {outer} than the code was written for: upgrade {outer}, or in a "
            "cloned project run `git pull` and `pip install -e .` again. Or it is a stranger's package of "
            f"that name: uninstall {outer}, and install the one that the project's README names."
        )
    else:
        summary = f"The module {name} cannot be found." if name else ""
        fix = (
            "Activate the project's environment, and install its requirements there: "
            "`pip install -r requirements.txt`, and `pip install -e .` for the project's own package. If "
            f"that does not bring it, update the project; its README says where to install "
            f"{name or 'it'} from: a package of that name may be a stranger's. Your own files belong in the "
            "project's folder."
        )
    return case.finding(summary, fix, culprits=[normalised(outer)])


def _asked_for(clue: Clue) -> str | None:
    """The first known package of the pip command that a message gives, after its options."""
    words = re.findall(r"(?<!\S)(\w[\w.-]*)((?:[<>=]=|<)\d[\d.]*\d)?", clue.line.partition("pip install ")[2])
    return next((f"{name}{bound}" for name, bound in words[:1] if is_known(name)), None)


def _debian_name(library: str) -> str:
    """Debian's policy names a package after its library's soname."""
    soname = re.fullmatch(r"(lib[\w+-]+)\.so\.(\d+)", library.lower().replace("_", "-"))
    if not soname:
        return ""
    return f" (on Debian and Ubuntu, usually {soname[1]}{'-' * soname[1][-1].isdigit()}{soname[2]})"


def _extra(case: Case, name: str) -> Finding | None:
    """As in "Please install vllm[audio]": the package is there, and an optional part of it is not."""
    asked = re.search(rf"install (?:-\S+ )?({re.escape(name.lower())}\[[\w,-]+\])", case.clue.line)
    if not (asked and is_known(name)):
        return None
    have = case.installed(normalised(name))
    return case.finding(
        f"An optional part of {name} is not installed.",
        f"Install {asked[1]}, and restart the program.",
        changes=[Change(install=(asked[1] + (f"=={have}" if have else ""),))],
    )


def _missing(case: Case) -> Finding:
    from doctor.problems.hub import NETWORK_FAILURES  # `check` does not load that topic
    from doctor.problems.plans import gpu_package_remedy  # loads the planner

    name = case.fact("package") or case.fact("module") or case.fact("library") or ""
    if need := need_for(name) if name != "ffmpeg" or not case.fact("module") else None:
        return case.finding(
            f"The system lacks {name}.",
            f"Install {name} with the system's package manager; pip does not bring it.",
            system_install(need, case.target),
            culprits=[name],
        )
    if case.fact("library"):
        return case.finding(
            f"The system library {name} cannot be found.",
            f"Install the system package that provides it{_debian_name(name)}. If conda and pip both changed "
            "this environment, make a fresh environment instead.",
            culprits=[name],
        )
    if case.fact("module") and case.clue.raised_in("torch/serialization.py"):
        fix = "Load it in the project that saved it, or take a safetensors copy or another model."
        return case.finding(f"The checkpoint holds objects of {name}, a module of its author's.", fix)
    if extra := _extra(case, name):
        return extra
    if case.fact("module") in _IN_EVERY_PYTHON:
        fix = (
            "Unset PYTHONHOME and PYTHONPATH, and use the environment's own Python: `python -m pip`, not pip."
        )
        return case.finding(f"This Python cannot find {name}, which is a part of itself.", fix)
    package = distribution_meant(name)
    if not (package or case.fact("module")) and (asked := _asked_for(case.clue)):
        summary, fix = f"The program asks for {asked}.", "Install that, and restart the program."
        return case.finding(summary, fix, culprits=[name_of(asked)], changes=[Change(install=(asked,))])
    if not package:
        return _unlisted(case, name)
    if normalised(case.log.fact("package", _NO_RELEASE) or "") == package:
        if case.log.has(*NETWORK_FAILURES):  # pip then lists no releases either
            summary = f"{package} is not installed, since pip could not reach its index."
            return case.finding(summary, culprits=[package], problem="index-unreachable")
        fix = "Use a Python that its page lists, such as a 64-bit 3.12, and install it there."
        summary = f"{package} is not installed, since pip found no release of it for this Python."
        return case.finding(summary, fix, culprits=[package], problem="no-wheel-for-python")
    if package == "torch" and case.log.has(
        "pip-build-env", "build wheel", "build backend", "subprocess-exited", _BUILDS_ON_TORCH
    ):
        fix = "Install torch first, then install the package with `--no-build-isolation`."
        return case.finding(
            "The package's build imports torch, which an isolated build does not have.",
            fix,
            culprits=["torch"],
        )
    if (version := case.installed(package)) and case.fact("module"):
        fix = (
            "The program ran in another environment, or the install is damaged. Run it with this interpreter."
        )
        summary = f"{package} was not found, although {version} is installed for {case.python}."
        return case.finding(summary, fix, [case.doctor("check")], culprits=[package], confirmed=False)
    if case.host and case.lacks(package):
        here = EnvironmentCase(case.evidence, case.clue)
        if package == "torch":
            return replace(_no_torch(here), confirmed=True)
        if package == "transformers" and (torch := case.installed("torch")):
            return replace(_no_transformers(here, torch), confirmed=True)
    if not version and (planned := gpu_package_remedy(case, package, f"{package} is not installed.")):
        return replace(planned, confirmed=case.lacks(package) or None)
    more = [
        distribution_meant(word.strip(",."))
        for word in (case.log.folded[case.clue.number].partition("pip install ")[2]).split()
    ]
    packages = list(
        dict.fromkeys([package, *filter(None, more)] if case.clue.says("modeling file") else [package])
    )
    if name == "pkg_resources":
        packages = [known("pins-for-old-callers")["setuptools"]]
    elif package == "tiktoken" and case.clue.says("`tiktoken` file", "tiktoken file"):
        packages += [
            "sentencepiece",
            "protobuf",
        ]  # transformers turns to tiktoken when either of these is missing
    commands = [keeping_torch(case, *packages, upgrade=bool(version))]
    if package == "torch":  # which build, and from where, is a plan's work
        commands = ["llmdoctor install"]
    summary = f"{package} {version} is too old." if version else f"{package} is not installed."
    fix = ""
    if not (case.environment or case.fact("module")):  # libraries say this whenever their import fails
        fix = (
            "Install it with the Python that runs the program, and restart that. If it is there already, "
            f"importing it shows the real error: reinstall {package}, best in a new environment."
        )
    return case.finding(summary, fix, commands, culprits=[package], confirmed=case.lacks(package) or None)


PROBLEMS = [
    Problem(
        "package-missing",
        "A package that the program needs is not installed.",
        "A program imports a package that this Python lacks. It may have gone to another environment, when "
        "`pip` belongs to a different Python than the one that runs the program.",
        "Install it with the Python that runs the program, and restart the program or the notebook.",
        [
            Wording(
                "requires the {package} library but it was not found in your environment",
                "requires the ... {package} library but it was not found",
                "requires the following packages that were not found in your environment: {package}",
                "`{package}` is required to read a `tiktoken` file",
                "{requires|require} Accelerate: `pip install",
                "requires {the |}`{package}`{ package| library|} to be installed",
                "requires `accelerate`. You can install it with",
                "{package} is required when loading a GGUF file",
                "Please install torch and {package}>=",
                "but '{package}' package is not available in your environment",
                "The '{package}{specifier}' distribution was not found",
                "Could not import {package} python package",
                "Install `{package}` with `pip install",
                "but the '{package}' package is not installed",
                "{package} was not found but is required to load audio",
                unless=["and the latest version of bitsandbytes"],
                when=lambda clue: clue.facts.get("package") != "flash_attn",
                package="accelerate",
            ),
            Wording(
                "At least one of TensorFlow 2.0 or PyTorch should be installed",
                "PyTorch is not installed",
                "You need to install pytorch",
                package="torch",
            ),
            *(
                Wording(*phrases, package=name, weight=Weight.CAUSE)
                for name, phrases in _OF_THE_SYSTEM.items()
            ),
            Wording("Dependencies for InstructorEmbedding not found", package="sentence-transformers"),
            Wording("name 'init_empty_weights' is not defined", package="accelerate"),
            Wording("Numpy is not available", beside=[NO_NUMPY], package="numpy"),
            Wording("invalid command 'bdist_wheel'", package="wheel"),
            Wording(
                "make sure you have {the |}`sentencepiece` installed",
                "You need to have sentencepiece {or tiktoken |}installed",
                "Couldn't instantiate the backend tokenizer",
                "Converting from {SentencePiece and |}Tiktoken failed",
                package="sentencepiece",
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "No package metadata was found for {package}",
                "{^}ImportError: ...`pip install {-U |--upgrade |}{package}",
                "{library}: cannot open shared object file",
                "Library not loaded: .../{library}.dylib",
                "requires the following {package|module}",
                "is required but {is |}not installed",
                "Missing optional dependency '{package}",
                "You need to install {package}",
                "{package} is not available => install it",
                "`{package}` was not found on your system. Please ensure",
                "{package} needs to be installed {for|to use}",
                "backend requires installing Optimum and",
                "backend requires installation of {package}",
                "Please make sure to install `{package}` to be able",
                "but {package} module was not found",
                weight=Weight.SYMPTOM,
            ),
            Wording(MODULE_NOT_FOUND, when=lambda clue: top(clue) not in OWN_MODULES, weight=Weight.SYMPTOM),
            Wording(
                "command not found: {huggingface-cli|hf}{$}",
                "huggingface-cli: command not found",
                "'huggingface-cli' is not recognized",
                weight=Weight.SYMPTOM,
                package="huggingface-hub",
            ),
            Wording(
                "None of PyTorch, TensorFlow >= 2.0, or Flax have been found",
                "PyTorch was not found. Models won't be available",
                package="torch",
                weight=Weight.WARNING,
            ),
            hint(
                "{pip|pip3} install {-U |--upgrade |}{package}",
                "{uv|poetry} add {package}",
                "{package} {is |}not installed",
                "No {package} package installed",
                "Please install {the |}{package}",
                complaint=("error", "not installed", "is required", "please install"),
            ),
        ],
        _missing,
        stands_alone=True,
        checks=[in_environment(Stage.PRESENCE, _no_stack), in_environment(Stage.RUNNING, _needed_in_use)],
    )
]
