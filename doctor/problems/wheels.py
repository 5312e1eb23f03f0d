"""Fetching a wheel for this Python and system."""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from dataclasses import replace

from doctor.facts.environment import normalised
from doctor.facts.finding import Finding
from doctor.facts.known_packages import distribution_meant
from doctor.planner.versions import number, series
from doctor.problems.case import Case, Clue
from doctor.problems.hub import NETWORK_FAILURES, PIP_SIGNS, network_advice
from doctor.problems.problem import Problem, Weight, Wording, hint
from doctor.problems.stack import known

_NO_VERSION = (
    "Could not find a version that satisfies the requirement {package}",
    "No matching distribution found for {package}",
    "Unable to find installation candidates for {package}",
    "there {is no version|are no versions} of {package}",
    "{package} was not found in the package registry",
)
_PASSED_OVER = "Ignored the following versions that require a different python version"
_UNSUPPORTED_WHEEL = "{package}.whl is not a supported wheel on this platform"
# Published for some systems only, whatever the Python.
_NOT_EVERYWHERE = (
    "triton",
    "nvidia-",
    "mlx",
    "bitsandbytes",
    "autoawq",
    "auto-gptq",
    "onnxruntime-gpu",
    "faiss-gpu",
    "pywin32",
    "decord",
    "uvloop",
    "tensorflow-m",
    "cupy",
    "intel",
)
HAS_WHEELS = (
    "tokenizers",
    "sentencepiece",
    "numpy",
    "scipy",
    "pandas",
    "safetensors",
    "tiktoken",
    "pyarrow",
    "pydantic",
    "pillow",
    "scikit",
    "grpcio",
    "aiohttp",
    "numba",
    "llvmlite",
    "spacy",
    "thinc",
    "onnx",
    "faiss",
    "matplotlib",
    "pyyaml",
    "ctranslate2",
)


def _lists_later(asked: str, listed: str) -> bool:
    """The system has releases after the pinned one, so it is this Python that the pin lacks."""
    return number(listed.rpartition(",")[2]) > number(asked.partition("=")[2])


def _lacks_platform(clue: Clue) -> bool:
    asked, _, listed = clue.line.partition("from versions:")
    if any(label in asked for label in ("+cu", "+rocm", "+cpu")):
        # Where the index has such builds of other releases, it is this Python that the release lacks.
        release = asked.partition("==")[2].partition("+")[0]
        return "+" not in listed and (release in listed or not _lists_later(f"={release}", listed))
    if normalised(clue.facts["package"]).startswith(_NOT_EVERYWHERE) and not _lists_later(asked, listed):
        return True
    if clue.log.has("musllinux", "alpine", "32 bit", "win32.whl", "armv7l", "win_arm64"):
        return True
    # torch's releases end here on an Intel Mac, and on no Python elsewhere.
    offered = re.search(r"([\d.]{1,12})\)$", clue.line[-20:])
    return bool(
        offered
        and clue.facts["package"] == "torch"
        and number(offered[1]) == number(known("last-intel-mac-torch"))
    )


def _asked_platform(clue: Clue) -> bool:
    """pip says it twice, and only the first line lists the versions."""
    places = clue.log.places(_NO_VERSION[0])
    return _lacks_platform(Clue(clue.log, places[-1].first, places[-1].facts) if places else clue)


def _wheel_for_other_system(clue: Clue) -> bool:
    systems = {"win_": "windows", "linux_": "linux", "macosx": "macos"}
    built = next((system for tag, system in systems.items() if tag in clue.facts["package"]), None)
    if re.search(r"manylinux_2_(29|[34]\d)", clue.facts["package"]):  # built for a recent glibc only
        return True
    return bool(built and clue.log.system and built != clue.log.system)


def _usually_has_wheels(clue: Clue) -> bool:
    """A build from source of such a package means that its wheels do not cover this Python."""
    return clue.facts["package"].lower().startswith(HAS_WHEELS)


def _constraint_allows(clue: Clue) -> bool:
    """With a constraint on a package, pip reports a missing wheel as a conflict with it."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        return clue.facts["found"] in SpecifierSet(clue.facts["specifier"])
    except InvalidSpecifier:
        return False


def _python_named_by(case: Case) -> str | None:
    """The best supported Python that the installer's own message allows."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    text, pinned = "\n".join(case.log.folded).replace(" and <", ",<"), _pinned(case)
    # pip also lists the releases that it passed over for every other package.
    release = rf"\b{re.escape(pinned)} " if pinned and case.log.has(_PASSED_OVER) else ""
    said = re.findall(
        rf"(?i){release}(?:requires.python|not in|only versions) ?((?:,? ?[<>=!~]+ ?\d[\d.*]*)+)", text
    )
    with suppress(InvalidSpecifier, IndexError):
        allowed = SpecifierSet(said[-1].rstrip("."))
        return next(
            (each for each in ("3.12", "3.11", "3.13", "3.10", "3.14", "3.9") if f"{each}.5" in allowed), None
        )
    return None


def _pinned(case: Case) -> str | None:
    return case.log.fact("found", "satisfies the requirement {package}=={found}")


def _nearest_offered(case: Case) -> str | None:
    """Where releases on both sides of a pin suit this Python, another Python will hardly have the pin."""
    pinned, text = number(_pinned(case) or ""), "\n".join(case.log.folded)
    listed = re.search(r"\(from versions: ([^)]*)\)", text)
    offered = re.findall(r"(?<!\S)(\d+(?:\.\d+)+)(?=,|$)", listed[1]) if listed else []
    later = [version for version in offered if number(version) > pinned]
    return later[0] if pinned and later and number(offered[0]) < pinned else None


def _python(case: Case) -> Finding:
    package, plan = distribution_meant(case.fact("package")), case.plan()
    python = case.fact("python") or (case.host and case.host.python)
    summary = (
        f"The requested {package} has no wheel for {f'Python {python}' if python else 'this Python'}."
        if package
        else None
    )
    if case.fact("package") in sys.stdlib_module_names:
        fix = f"Take {case.fact('package')} out of the command or of requirements.txt: it needs no install."
        return case.finding(f"{case.fact('package')} is a part of Python.", fix, problem="not-environment")
    if case.host and package == "torch" and plan is None:
        return replace(_platform(case), problem="no-wheel-for-platform", confirmed=True)
    if suited := _python_named_by(case):
        fix = f"Use Python {suited}, which that release allows. This builds an environment on it."
        command = case.command("llmdoctor", "install", "--python-version", suited)
        return case.finding(summary, fix, [command], culprits=[package])
    if (nearest := _nearest_offered(case)) and (name := case.fact("package")):
        fix = f"Drop the pin, or change it to {name}=={nearest}, the next release that the index offers."
        return case.finding(
            f"The index has no {name} {_pinned(case)} for this Python.", fix, culprits=[package]
        )
    if case.fact("package") and not package and not case.clue.says(".whl"):
        fix = (
            "Check the name's spelling, then which versions of Python and which systems its page "
            "lists wheels for: few have any for Alpine or 32-bit systems. Some projects are on no index, and "
            "install from their repository (`pip install git+ADDRESS`)."
        )
        return case.finding(
            f"No release of {case.fact('package')} suits this Python, or the index has no such package.", fix
        )
    if case.clue.says(".whl is not a supported wheel"):
        fix = (
            "Download the wheel whose name fits your Python and system (cp312 is Python 3.12; "
            "`python -m pip debug --verbose` lists what fits), and keep its name. Or use the Python that "
            "this one names. On a Mac, an arm64 wheel needs an arm64 Python (for conda, "
            "CONDA_SUBDIR=osx-arm64)."
        )
        return case.finding(summary, fix, culprits=[package])
    if plan and python and series(plan.python) != series(python):
        fix = f"Use Python {plan.python}, which has a working torch here. This builds an environment on it."
        return case.finding(summary, fix, ["llmdoctor install"], culprits=[package], confirmed=True)
    return case.finding(summary, commands=["llmdoctor check"], culprits=[package])


def _platform(case: Case) -> Finding:
    package = distribution_meant(case.fact("package"))
    if package == "triton":
        windows = case.system == "windows"
        fix = "On Windows, install triton-windows in its place. A Mac has no Triton: leave it out."
        return case.finding(
            "triton is published only for Linux.",
            fix,
            [case.install("triton-windows")] if windows else [],
            culprits=[package],
        )
    if (case.fact("package") or "").startswith("mlx") or case.log.has("macosx_{suffix}_x86_64`"):
        fix = (
            'It needs a Mac with Apple silicon, a current macOS, and an arm64 Python. If `python -c "import '
            'platform; print(platform.machine())"` says x86_64, make the environment again with a native one '
            "(for conda, CONDA_SUBDIR=osx-arm64)."
        )
        return case.finding(
            "There is no build of it for this system or this Python.", fix, culprits=[package]
        )
    if re.search(r"==[\d.]{1,12}\+", case.clue.line):
        fix = (
            "Such builds are only on PyTorch's own index, and not for macOS. Drop the + and what follows "
            "it, or let llmdoctor choose."
        )
        return case.finding(
            "The index has no such build of torch for this system.",
            fix,
            ["llmdoctor install"],
            culprits=[package],
        )
    if case.clue.says("incompatible architecture"):
        fix = (
            "Make the environment again with a Python of the Mac's own architecture, and install "
            "without the cache. For llama-cpp-python, set CMAKE_ARGS=-DCMAKE_OSX_ARCHITECTURES=arm64 too."
        )
        return case.finding(
            "The package was built for the other kind of Mac processor.", fix, ["llmdoctor check"]
        )
    summary = f"The requested {package} has no wheel for this system." if package else None
    return case.finding(summary, commands=["llmdoctor check"], culprits=[package])


_REFUSED = ("401 Unauthorized", "403 Forbidden", "lack of valid authentication credentials")
_INSTALLERS = (
    *PIP_SIGNS,
    "Failed to {fetch|download}{:|} `http",
    "Failed to download{:|} `{package}==",
    "Collecting {package}",
    "after connection broken by",
    "with url: /packages/",
)


def _index(case: Case) -> Finding:
    if case.log.has(*_REFUSED) and not case.log.has("proxy", "tunnel"):
        return case.finding(
            "The package index refused the login.",
            "Check the user name and the password or token for it, in pip's or uv's settings.",
        )
    return network_advice(case, ("SSL_CERT_FILE", "PIP_CERT"))


PROBLEMS = [
    Problem(
        "no-wheel-for-python",
        "The requested release has no wheel for this version of Python.",
        "Wheels are built for each Python version. An old pin has none for a new Python, and new "
        "releases drop old Pythons. pip then finds nothing, or tries a build from source that fails.",
        "Drop the version pin, or use Python 3.12 (Python 3.11 or 3.10 for an older project), which most "
        "releases have wheels for.",
        [
            Wording(_UNSUPPORTED_WHEEL, when=lambda clue: not _wheel_for_other_system(clue)),
            Wording(
                "Python interpreter version ({python}) is newer than PyO3's maximum supported version",
                "only has wheels with the following Python {ABI|implementation} tag",
                "requires a different Python",
                "no wheels are available with a matching Python",
                "no wheels with a matching Python",
                "requires Python '{specifier}' but the running Python is",
                "is incompatible with the project's Python requirement",
                "Python version (...) does not satisfy Python",
                "Cannot install on Python version {python}",
                "is not compatible with some of the required packages Python requirement",
                weight=Weight.CAUSE,
            ),
            Wording(
                "The user requested {package}=={found} The user requested (constraint) {name}{specifier}",
                when=_constraint_allows,
                weight=Weight.CAUSE,
            ),
            Wording(*_NO_VERSION, when=lambda clue: not _asked_platform(clue), weight=Weight.SYMPTOM),
            Wording(
                "nothing provides python_abi",
                "are incompatible with the existing python installation",
                "Pins seem to be involved in the conflict",
                "wheel(s) were skipped as your project's environment does not support the "
                "identified abi tags",
                "is not supported by the project (",
                "INCOMPATIBLE PYTHON VERSION",
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "{Failed building wheel for|Failed to build|Could not build wheels for} {package}",
                "Building wheel for {package} ... did not run successfully",
                "{package}.tar.gz (",
                when=_usually_has_wheels,
                beside=[
                    "did not run successfully",
                    "Failed {building|to build}",
                    "Could not build",
                    "subprocess-exited-with-error",
                ],
                weight=Weight.HINT,
            ),
            Wording(
                "src/sentencepiece/",
                "build_bundled.sh",
                beside=["error"],
                weight=Weight.HINT,
                package="sentencepiece",
            ),
            Wording(
                "Requires-Python",
                "requires Python {3|>|<}",
                "Python version is not supported",
                "unsupported Python version",
                weight=Weight.HINT,
            ),
        ],
        _python,
        ("build-tools-missing",),
    ),
    Problem(
        "no-wheel-for-platform",
        "The requested release has no wheel for this system or processor.",
        "torch has no wheels for 32-bit Python, musl, or Intel Macs after 2.2.2. Triton and NVIDIA's "
        "packages have none for macOS. Requirements frozen on one machine carry such pins to another.",
        "Drop the pin or the package. `llmdoctor check` names the torch that this machine can have.",
        [
            Wording(_UNSUPPORTED_WHEEL, when=_wheel_for_other_system),
            Wording(
                "{package}=={found} has no wheels with a matching platform tag",
                "no wheels with a matching platform tag",
                "doesn't have a source distribution or wheel for the current platform",
                "but is an incompatible architecture (have",
                "PyTorch does not currently provide packages for PyPI",
                "no wheels are available with a matching platform",
                "has no available source distribution ... platform",
                "there is no version of {package}...=={found}+{cpu|cu|rocm}",
                "none of the wheels ... current platform",
                "Didn't find wheel for {package}",
            ),
            # Ollama tries every libcuda that it finds, the 32-bit one too.
            Wording("wrong ELF class: ELFCLASS", when=lambda clue: not clue.says("libcuda")),
            Wording(*_NO_VERSION, when=_asked_platform, weight=Weight.SYMPTOM),
            Wording("The following packages are not available from current channels", weight=Weight.HINT),
            hint(
                "this platform",
                "your platform",
                "current platform",
                "Unsupported platform",
                complaint=("wheel", "unsupported", "not available", "not support"),
            ),
        ],
        _platform,
    ),
    Problem(
        "index-unreachable",
        "The package index cannot be reached.",
        'pip reports this last as "no matching distribution", as if the package did not exist.',
        "Repair the connection, or check the index address and its credentials in pip's settings. On a slow "
        "line, raise UV_HTTP_TIMEOUT or pip's `--timeout`.",
        [
            Wording(*NETWORK_FAILURES, beside=_INSTALLERS, unless=["huggingface.co", "huggingface_hub/"]),
            Wording(
                "Failed to download distribution due to network timeout",
                "Request failed after {count} retries",
                "could not be queried due to a lack of valid authentication credentials",
                "Network connectivity is disabled",
                "because the network was disabled",
                "because not enough bytes were received",
                "error: "
                "{connection-failed|connection-timeout|ssl-verification-failed|proxy-connection-failed}{$}",
                "Failed to establish a secure connection to {name} while fetching",
                "Failed to connect to proxy ... while fetching",
            ),
            Wording(
                "HTTP status {client|server} error",
                "HTTPError: HTTP Error",
                beside=["Failed to {fetch|download}"],
            ),
        ],
        _index,
        ("no-wheel-for-python", "no-wheel-for-platform", "dependency-version-conflict"),
    ),
    Problem(
        "hash-mismatch",
        "A downloaded package is not the file that the lock names.",
        "A cache holds a damaged copy, or the index serves another file than when the lock was made, which "
        "may have been tampered with.",
        "Clear the installer's cache and try once more. If it happens again, find out why the file differs. "
        "Do not remove the hash.",
        [Wording("Hash mismatch for `")],
        lambda case: case.finding(commands=["uv cache clean"]),
    ),
]
