"""Packages at odds with one another."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from doctor.data import load
from doctor.facts.cards import maker_for
from doctor.facts.environment import Conflict, ImportFailure, normalised
from doctor.facts.evidence import Evidence
from doctor.facts.failure import Failure, Frame, Missing
from doctor.facts.finding import Change, Finding, Remedy
from doctor.facts.known_packages import distribution_meant
from doctor.facts.requirements import name_of
from doctor.planner.builds import accelerator_of
from doctor.planner.pairs import numpy_for, pair_fault, transformers_for
from doctor.planner.versions import satisfies
from doctor.problems.case import Case, Clue, EnvironmentCase
from doctor.problems.problem import Problem, Stage, Weight, Wording, in_environment
from doctor.problems.stack import keeping_torch, planned_stack

_CONFLICTS_SHOWN = 6
_EVERY_RELEASE = "Cannot install {package}=={found}, {name}=={needed}, "
_MAIN = ("torch", "transformers", "numpy")  # what other packages follow, and a repair moves last


def unmet_requirements(case: EnvironmentCase) -> Iterator[Finding]:
    """Many do no harm, so only one that stops an import is an error."""
    survey = case.survey
    # Other checks tell of packages whose version is in doubt.
    told = {twin.real.name for twin in survey.duplicates}
    told |= {name for name, package in survey.packages.items() if not package.readable}
    refused = [conflict for conflict in survey.refused if conflict.name not in told]
    unloadable = dict(survey.unloadable)
    others = [
        conflict
        for conflict in survey.conflicts
        if not any(conflict[:2] == other[:2] for other in survey.refused)
        and conflict.name not in told
        and not any(conflict.requirer == other.name for other in survey.refused)  # it will be replaced
        and (conflict.name != "torch" or conflict.installed)
        and not (conflict.requirer in unloadable and conflict.name.startswith(("torch", "nvidia-", "cuda-")))
        and not (conflict.name == "numpy" and conflict.requirer in survey.built_for_numpy1)
    ]
    if refused:
        also = [conflict for conflict in others if conflict.requirer == "transformers"]
        others = [conflict for conflict in others if conflict not in also]
        yield _unmet(
            [*refused, *also], case, fatal=True, outcome="transformers checks this as it is imported."
        )
    for _, group in groupby(others, key=lambda conflict: conflict.requirer):
        conflicts = list(group)
        guilty = _guilty(conflicts, survey.failure) if survey.failure else []
        conflicts.sort(key=lambda conflict: conflict not in guilty)
        outcome = case.outcome(bool(guilty)) if guilty or conflicts[0].requirer in survey.core else ""
        yield _unmet(conflicts, case, fatal=bool(guilty), outcome=outcome)


def _guilty(conflicts: Sequence[Conflict], failure: ImportFailure) -> list[Conflict]:
    """Of one package's unmet requirements, those that the failure is about."""
    requirer = conflicts[0].requirer
    last = failure.steps[-1].package if failure.steps else None
    if failure.kind == "missing-module" and failure.package is None:
        missing = [c for c in conflicts if c.installed is None and requirer in (last, failure.importer)]
        stem = failure.module.lower().replace("_", "-").partition(".")[0]
        # Most packages are named after their module. Failing that, any of the importer's may hold it.
        alike = [
            c
            for c in conflicts
            if c.installed is None and (stem in c.name or c.name == distribution_meant(stem))
        ]
        return alike or missing or [c for c in conflicts if c.name == "python" and requirer == last]
    if failure.kind in ("raised", "syntax") and requirer == failure.package:
        return [c for c in conflicts if failure.kind == "raised" or c.name == "python"]
    on_the_way = any(step.package == requirer for step in failure.steps)
    asks = on_the_way and failure.kind in ("missing-module", "missing-name")
    return [c for c in conflicts if asks and c.name == failure.package]


def _unmet(conflicts: Sequence[Conflict], case: EnvironmentCase, *, fatal: bool, outcome: str) -> Finding:
    first, requirer = conflicts[0], conflicts[0].requirer
    names = [conflict.name for conflict in conflicts if conflict.name != "python"]
    lines = [
        f"{name}{specifier} is required, and "
        + (f"{installed} is installed" if installed else "is not installed")
        for _, name, specifier, installed in conflicts[:_CONFLICTS_SHOWN]
    ]
    advice, changes = _meeting(conflicts, case)
    found = f"{first.name} {first.installed} is installed" if first.installed else "it is not installed"
    return case.finding(
        f"{case.named(requirer)} requires {first.name}{first.specifier}, and {found}.",
        advice,
        culprits=[*names[:2], requirer, *names[2:]],
        problem="dependency-version-conflict" if first.installed else "package-missing",
        evidence="\n".join([*lines[1:], outcome]),
        changes=[*changes, *(case.removing(requirer) if fatal else ())],
        severity="error" if fatal else "warning",
    )


def _meeting(conflicts: Sequence[Conflict], case: EnvironmentCase) -> tuple[str, list[Change]]:
    requirer = conflicts[0].requirer
    leads = requirer in ("torch", "transformers")
    for _, name, _, installed in conflicts:
        # These do not move for another package's sake: the package that asks must give way.
        if name in ("python", "torch") or (installed and not leads and case.is_contested(name)):
            keep = [] if name == "python" else [f"{name}=={installed}"]
            other = Change(uninstall=(requirer,), install=(case.bounded(requirer), *keep))
            return f"Install a {requirer} that suits this {name}.", [] if requirer == "torch" else [other]
    wanted = (c.name + c.specifier if leads else case.bounded(c.name) for c in conflicts)
    changes = [Change(install=tuple(dict.fromkeys(wanted)))]
    if requirer != "torch":
        changes.append(case.upgrading(requirer))
    return f"Install what {requirer} requires.", changes


def unfit_pair(case: EnvironmentCase) -> Iterator[Finding]:
    """A torch and a transformers that do not work together, whatever they declare."""
    torch, transformers = case.installed("torch"), case.installed("transformers")
    if not (torch and transformers):
        return
    accelerator = accelerator_of(case.environment.torch_build or "cpu")
    gpu = accelerator != "cpu" and bool(case.host.gpus_of(maker_for(accelerator).name))
    if not (fault := pair_fault(torch, transformers, gpu=gpu)):
        return
    # Another transformers is a download of megabytes, and another torch one of gigabytes.
    fitting = transformers_for(torch, case.environment.series)
    advice, changes = planned_stack(case, "Install a newer torch.")
    if fitting:
        advice = f"Install transformers {fitting}, the newest that works with this torch."
        # The installer would bring a NumPy that this torch cannot use, or leave one in place.
        bound, numpy = numpy_for(torch, case.host.os), case.installed("numpy")
        also = [f"numpy{bound}"] if bound.startswith("<") and not (numpy and satisfies(numpy, bound)) else []
        changes = [Change(install=(f"transformers=={fitting}", *also)), *changes]
    remedy = Remedy(advice) if isinstance(advice, str) else advice
    yield case.finding(
        fault.summary,
        remedy.summary,
        remedy.commands,
        culprits=["torch", "transformers"],
        problem=fault.problem,
        evidence=fault.evidence,
        changes=changes,
    )


def known_breaks(case: EnvironmentCase) -> Iterator[Finding]:
    """Only a real run shows these, so they are listed."""
    for row in load("packages")["known_breaks"]["rows"]:
        name, other, fatal = row["package"], row["other"], row["stops"] == "inference"
        version, beside = case.installed(name), case.installed(other)
        if not (version and satisfies(version, row["versions"])):
            continue
        if not (beside and satisfies(beside, row["beside"]) if row["beside"] else case.lacks(other)):
            continue
        # Without torch, transformers builds no model. Other packages count where an LLM library uses them.
        if case.lacks("torch") if fatal else case.survey.watched and name not in case.survey.watched:
            continue
        fails = "cannot build a model" if fatal else "cannot be imported"
        yield case.finding(
            f"{case.named(name)} {fails} "
            + (f"beside {case.named(other)}." if beside else f"without {other}, which is not installed."),
            f"Install a release of {name_of(row['cures'][0])} that works here.",
            culprits=[name, other],
            problem="dependency-version-conflict" if beside else "package-missing",
            evidence=row["error"],
            changes=[Change(install=(cure,)) for cure in row["cures"]],
            severity="error" if fatal else "warning",
        )


def does_not_import(evidence: Evidence, names: Sequence[str], error: str, cause: Finding | None) -> Finding:
    """Libraries that failed in a real import. `cause` is what the catalogue made of the traceback."""
    case = Case(evidence)
    summary = f"{' and '.join(map(case.named, names))} cannot be imported."
    cause = cause or case.finding(
        fix=f"Upgrade {names[0]}.", problem="dependency-version-conflict", changes=[case.upgrading(names[0])]
    )
    return replace(
        cause,
        severity="warning",
        summary=f"{summary} {cause.summary}".strip(),
        evidence=error,
        culprits=tuple(dict.fromkeys([*cause.culprits, *names])),
        confirmed=None,
    )


def failed_imports(case: EnvironmentCase) -> Iterator[Finding]:
    """Those that nothing found so far explains."""
    if case.survey.failure and not any(found.severity == "error" for found in case.found):
        yield _failed(case.survey.failure, case, fatal=True)
    for tool, failure in case.survey.tool_failures:
        if not any(tool in found.culprits for found in case.found):
            yield _failed(failure, case, fatal=False)


def _failed(failure: ImportFailure, case: EnvironmentCase, *, fatal: bool) -> Finding:
    owner, importer = failure.package, failure.importer
    asker = case.named(importer) if importer else "An inference"
    problem, shown = "dependency-version-conflict", None
    if owner is None and failure.kind == "missing-module":
        module = failure.module.partition(".")[0]
        # Any other module's name may belong to a stranger on the index.
        known = distribution_meant(failure.module)
        owner = known or normalised(module)
        problem, summary = "package-missing", f"{asker} imports {module}, which is not installed."
        advice = f"Install {owner}." if known else f"Upgrade {importer}, which should declare what it needs."
        changes = [Change(install=(owner,))] if known else []
        changes += [case.upgrading(importer)] if importer and importer != "torch" else []
    elif failure.kind in ("missing-module", "missing-name") and owner and importer:
        summary = f"{asker} imports something that {case.named(owner)} does not have."
        advice, changes, shown = _reconcile(owner, importer, case)
        if dated := _by_history(failure, case):
            problem, summary, advice = dated.problem or problem, dated.summary, dated.remedy.summary
            changes, shown = [*dated.changes, *changes], dated.changes[0]
    else:
        problem, owner = "broken-install", owner or "torch"
        summary = f"{case.named(owner)} fails as it is imported."
        advice, changes = f"Install {owner} again.", [case.reinstalling(owner)]
        if failure.kind == "raised" and owner not in _MAIN:
            advice, changes = f"Upgrade {owner}.", [case.upgrading(owner), *changes]
    on_the_way = [*(step.package for step in failure.steps), owner]
    removals = [
        change for name in on_the_way if name and case.installed(name) for change in case.removing(name)
    ]
    return case.finding(
        summary,
        advice,
        case.commands_for(shown) if shown else (),
        culprits=[importer, owner] if owner in _MAIN and failure.kind != "raised" else [owner, importer],
        problem=problem,
        evidence=case.traceback(failure),
        changes=[*changes, *(removals[:1] if fatal else ())],
        severity="error" if fatal else "warning",
    )


def _by_history(failure: ImportFailure, case: Case) -> Finding | None:
    """Where it is recorded which releases have the name, the remedy is the one that its error would get."""
    from doctor.problems.moved_names import missing_name

    missing = Missing("name" if failure.name else "module", failure.module, name=failure.name)
    frames = (
        Frame(step.file.replace(os.sep, "/"), "<module>", step.line) for step in reversed(failure.steps)
    )
    found = missing_name(case, Failure("ImportError", failure.message, tuple(frames), missing))
    return found if found and found.severity == "error" and found.changes else None


def _reconcile(owner: str, importer: str, case: EnvironmentCase) -> tuple[str, list[Change], Change]:
    """The name is either too new for its owner or was removed from it, and the source does not say which."""
    movable = sorted((name for name in (owner, importer) if name != "torch"), key=_MAIN.__contains__)
    changes = [case.upgrading(name) for name in movable]
    if owner == "torch" and (removal := case.removing(importer)):
        advice = f"Remove {importer}, or install the release of it that was made for this torch."
        return advice, [*changes, *removal], removal[0]
    # By hand, one command must do: it upgrades both, but leaves what everything else follows.
    names = [name for name in movable if name not in _MAIN] or movable
    both = Change(install=tuple(map(case.bounded, names)), upgrade=True)
    return f"Upgrade {' and '.join(names)}.", [*changes, both], both


def _about_versions(clue: Clue) -> bool:
    """An exception that names a package of ours and a version."""
    words = re.findall(r"[\w-]{1,40}", clue.line[:500])
    return clue.is_exception and bool(re.search(r"\d\.\d", clue.line)) and any(map(distribution_meant, words))


def _asks_for_upgrade(clue: Clue) -> bool:
    return clue.says("please up") and distribution_meant(clue.facts["package"]) not in (None, *_MAIN)


def _conflict(case: Case) -> Finding:
    specifier = (case.fact("specifier") or "").replace(" ", "").rstrip(".")
    package = distribution_meant(case.fact("package"))
    if package and specifier:
        found = case.fact("found")
        have = case.installed(package)
        return case.finding(
            f"{package} must be {specifier}{f', and is {found}' if found else ''}.",
            "Install a release in that range, and restart Python or the notebook. If pip says that you have "
            "one, a second copy is in the way: `llmdoctor check` finds it. Or upgrade the package that asks.",
            [case.install(package + specifier)],
            culprits=[package],
            confirmed=have.startswith(found) if have and found else None,
        )
    if package == "bitsandbytes" and case.fact("moved"):
        return case.finding(
            "The code moves a quantised model with `.to`, which old releases refuse.",
            "Take that call out, or upgrade transformers (4.45 or later) and bitsandbytes.",
            [keeping_torch(case, "transformers", package, upgrade=True)],
            culprits=["transformers", package],
        )
    if package:
        upgrade = keeping_torch(case, package, upgrade=True)
        fix = f"Upgrade {package}, and restart Python. If you must keep it, hold back the package that asks."
        return case.finding(fix=fix, commands=[upgrade], culprits=[package])
    if case.fact("resolver"):
        fix = (
            "Loosen or remove one of the pins that the message names, or take a newer release of the package "
            "that holds it. Or give the packages separate environments."
        )
        needed = {place.facts["package"] for place in case.log.places("depends on {package}")}
        if (
            len(case.log.places("depends on {package}")) > 2
            and len(needed) == 1
            and case.log.has(_EVERY_RELEASE)
        ):
            fix = f"Every release needs {needed.pop()}, which may have none for this Python: use Python 3.12."
        return case.finding("No set of versions satisfies all the requirements.", fix)
    return case.finding(commands=[case.doctor("fix")])


PROBLEMS = [
    Problem(
        "dependency-version-conflict",
        "Two packages need versions of each other that are not the installed ones.",
        "pip installs what you ask for even where that breaks a package that is already there, and many "
        "packages declare no upper bound. The break shows later, as a failed version check or a "
        "missing name.",
        "Install the packages in one command, so that the installer picks releases that agree. `llmdoctor "
        "fix` finds the smallest such change.",
        [
            Wording(
                "{package}{specifier} is required for a normal functioning of this module, but found "
                "...=={found}",
                "is required for a normal functioning of this module",
                "{package}{specifier} is required{,|} but found",
                "pkg_resources.{Contextual|}VersionConflict",
                "Found an incompatible version of {package}",
                "{package} version is wrong. Please install",
                "We found an older version of {package} {found}",
                "The version of {package} you are using is not compatible",
                "is not supported with your {package} version",
                "you have a {package} version that does not support",
                "Please update {package} via `pip install",
                "{package} version {needed} {or greater |}is required, but found",
                "{package} version must be >= {needed}{.|} ...Please {update|upgrade}",
                "gptqmodel requires {package} version ... or higher. Found version",
                "Your {package} (PIL) version is incompatible with torchvision",
                "apply_chat_template requires {package}{specifier} to be installed. Your version is {found}",
                "Using the `Trainer` with `PyTorch` requires `{package}{specifier}",
                "Detected {incompatible|mismatched} Protobuf Gencode",
                "module 'numpy' has no attribute '{float|int|object|bool|typeDict|dtypes}'.",
                "with the installed version of bitsandbytes",
                "module 'PIL.Image' has no attribute 'Resampling'",
                "module 'pyarrow{.lib|}' has no attribute",
                "A NumPy version ... is required for this version of SciPy",
            ),
            Wording(
                "ResolutionImpossible",
                "have conflicting dependencies",
                "The conflict is caused by",
                "version solving failed",
                "Dependency resolution exceeded maximum depth",
                "ResolutionTooDeep",
                "UnsatisfiableError",
                "Could not solve for environment specs",
                resolver="yes",
            ),
            Wording(
                "is not supported for `4-bit` or `8-bit` {bitsandbytes |}models",
                beside=["dispatch_model"],
                package="accelerate",
            ),
            Wording(
                "{requires|require|needs} {package}{specifier}",
                weight=Weight.SYMPTOM,
                when=_asks_for_upgrade,
            ),
            Wording(
                "No solution found when resolving",
                "requirements are unsatisfiable",
                weight=Weight.SYMPTOM,
                resolver="yes",
            ),
            Wording(
                "requires {package}{specifier}..., but you have ... {found} which is incompatible",
                "has requirement {package}{specifier}, but you",
                "which is incompatible.{$}",
                weight=Weight.WARNING,
            ),
            Wording(
                "incompatible version",
                "version mismatch",
                "is not compatible with",
                "but found",
                "is required",
                "or higher",
                "or later",
                "need to have",
                "Please {update|upgrade}",
                "requires",
                "but got",
                weight=Weight.HINT,
                when=_about_versions,
            ),
            Wording(
                "Are this object's requirements defined correctly",
                "Couldn't build proto file into descriptor pool",
                "cannot import name '{pipeline|PreTrainedModel|Trainer|AutoModel|AutoTokenizer}{suffix}' "
                "from 'transformers'",
                "PEFT backend is required",
                "PydanticUserError",
                "PydanticImportError",
                weight=Weight.HINT,
            ),
            Wording(
                "is not supported for `4-bit` or `8-bit` {bitsandbytes |}models",
                weight=Weight.HINT,
                when=lambda clue: not clue.frames,
                package="bitsandbytes",
                moved="yes",
            ),
            Wording(
                "using an outdated version of gguf-py package",
                "type object '{MODEL_ARCH|MODEL_TENSOR|GGMLQuantizationType}' has no attribute",
                package="gguf",
                weight=Weight.CAUSE,
            ),
            Wording("We found an older version of ONNX Runtime", package="onnxruntime"),
        ],
        _conflict,
        checks=[
            in_environment(Stage.PAIR, unfit_pair),
            in_environment(Stage.REQUIREMENTS, unmet_requirements),
            in_environment(Stage.KNOWN_BREAKS, known_breaks),
            in_environment(Stage.UNEXPLAINED, failed_imports),
        ],
    ),
]
