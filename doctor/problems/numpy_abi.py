"""Packages built for another NumPy."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from doctor.facts.finding import Change, Finding
from doctor.facts.known_packages import distribution_meant
from doctor.planner.pairs import numpy_for
from doctor.planner.versions import number
from doctor.problems.case import Case, EnvironmentCase
from doctor.problems.problem import Problem, Stage, Weight, Wording, hint, in_environment
from doctor.problems.stack import known

NO_NUMPY = "No module named 'numpy' (Triggered"
_OF_A_NEWER = (
    "numpy._core",
    "api version",
    "expected 88",
    "or newer",
    "named numpy.exceptions",
    "named numpy.strings",
    "named numpy.lib.array_utils",
    "attribute dtypes",
    "attribute exceptions",
    "attribute _core",
)


def _built_for_numpy_1(case: Case, package: str | None) -> Finding:
    """The one remedy, whether a log or the environment's files show the fault."""
    downgrade = Change(install=(known("numpy-1"),))
    fix, changes = "Go back to NumPy 1.", [downgrade]
    if package and package != "torch" and not _torch_needs_numpy_1(case):
        fix, changes = (
            f"Upgrade {package}, or go back to NumPy 1 (numpy<2).",
            [case.upgrading(package), downgrade],
        )
    numpy = case.installed("numpy") or 2
    summary = package and f"{case.named(package)} was built for NumPy 1, and numpy {numpy} is installed."
    culprits = ["numpy", "torch"] if package == "torch" else [package, "numpy"]
    return case.finding(summary, fix, culprits=culprits, changes=changes)


def _torch_needs_numpy_1(case: Case) -> bool:
    torch = case.installed("torch")
    return torch is not None and numpy_for(torch, case.system or "linux") == "<2"


def _in_environment(case: EnvironmentCase) -> Iterator[Finding]:
    numpy, failure = case.installed("numpy"), case.survey.failure
    if numpy and number(numpy) >= (2,) and _torch_needs_numpy_1(case) and case.survey.torch_numpy != 2:
        evidence = 'No tensor can become an array, or come from one: "Numpy is not available".'
        yield replace(_built_for_numpy_1(case, "torch"), evidence=evidence)
    for name in case.survey.built_for_numpy1:
        # Such a package may as well stumble first over a name that NumPy 2 removed.
        stumbles = failure is not None and (failure.package, failure.importer) == ("numpy", name)
        yield case.weighed(_built_for_numpy_1(case, name), fatal=case.fails_in(name) or stumbles)


def _in_log(case: Case) -> Finding:
    have = case.installed("numpy")
    if case.clue.says(*_OF_A_NEWER) or (have and have.startswith("1.")):
        return case.finding(
            "A package or a saved file needs a newer NumPy.",
            "Upgrade NumPy. If torch is too old for that, `llmdoctor fix` finds versions that agree.",
            [case.install("--upgrade", "numpy")],
            culprits=["numpy"],
        )
    built = next((distribution_meant(name) for name in case.clue.packages if name != "numpy"), None)
    if case.log.has("Numpy is not available", "Failed to initialize NumPy"):
        built = "torch"
    found = _built_for_numpy_1(case, built)
    if not have and case.clue.says("failed to import") and not case.log.has("NumPy 2", "_ARRAY_API"):
        fix = f"{found.remedy.summary} If you have NumPy 1 already, it is too old: upgrade it to 1.26.4."
        found = replace(found, remedy=replace(found.remedy, summary=fix))
    return replace(found, confirmed=True if have else None)


PROBLEMS = [
    Problem(
        "numpy-abi",
        "A package was built for another major version of NumPy.",
        "NumPy 2 changed its binary interface, and packages from before it declare no bound against it. "
        "An old torch still imports and generates, and fails only at `tensor.numpy()`.",
        "Upgrade the package that was built for NumPy 1, or install NumPy 1.",
        [
            Wording(
                "numpy.{dtype|ndarray|ufunc} size changed, may indicate binary incompatibility",
                "_ARRAY_API not found",
                "numpy.{core|_core}.{multiarray|umath|_multiarray_umath} failed to import",
                "module compiled against {API|ABI} version",
                "was removed in the NumPy 2.0 release",
                "No module named 'numpy._core{'|.multiarray|.numeric}{$}",
                "Could not infer dtype of numpy.",
                "expected np.ndarray (got numpy.ndarray)",
                "cannot import name '{ComplexWarning|Inf|NaN|BUFSIZE}' from 'numpy",
                "{package} requires NumPy {needed} or newer, found",
            ),
            Wording(
                "may indicate binary incompatibility",
                weight=Weight.SYMPTOM,
                when=lambda clue: not clue.says("size changed") or clue.says("numpy"),
            ),
            Wording("Numpy is not available", unless=[NO_NUMPY]),
            Wording(
                "modules must be compiled with NumPy 2",
                "downgrade to 'numpy<2'",
                "module 'numpy{suffix}' has no attribute "
                "'{_no_nep50_warning|NDArray|dtypes|exceptions|_core|ComplexWarning|trapz|in1d}",
                "No module named "
                "'numpy.{exceptions|rec|char|strings|lib.function_base|lib.arraysetops|lib.array_utils}",
                "is not a known BitGenerator module",
                "_multiarray_umath.__cpu_dispatch__",
                "can't convert np.ndarray of type numpy.{float32|float64|int64|uint8}",
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "A module that was compiled using NumPy 1.x cannot be run in",
                "Failed to initialize NumPy",
                warns=True,
                unless=[NO_NUMPY],
            ),
            hint(
                "NumPy {1|2}",
                "numpy{<|>=}2",
                complaint=("compiled", "incompatible", "not support", "removed", "downgrade"),
            ),
        ],
        _in_log,
        checks=[in_environment(Stage.NUMPY, _in_environment)],
    ),
]
