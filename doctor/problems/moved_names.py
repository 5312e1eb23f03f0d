"""A module, name or argument that is missing: a slip, a separate package, or a matter of releases."""

from __future__ import annotations

import re
import sys
from itertools import takewhile

from doctor.facts.environment import normalised
from doctor.facts.failure import Failure, Missing
from doctor.facts.finding import Change, Finding
from doctor.facts.history import Trace, top_modules, traces
from doctor.facts.known_packages import distribution_for, is_known
from doctor.planner.versions import series
from doctor.problems.case import Case
from doctor.problems.name_history import (
    CONFLICT,
    FOUNDATIONS,
    MODELS_CODE,
    NameHistory,
    as_misspelt,
    name_meant,
    package_of,
)
from doctor.problems.stack import known

_SHORTEST_PACKAGE = 9  # shorter ones are one slip from real modules, as datasets is from dataset.py
# A call that does not match its function, or a library's object that lacks an attribute.
# Only methods: a plain function that a library calls wrongly is most often the user's callback.
_AT_ODDS = (
    r"typeerror: (?!\S*forward)(?:\S+\.\S+|_\S+)\(\) (?:got an unexpected|got multiple values|takes )"
    r"|typeerror: (?:\S+\.)?_\S+\(\) missing \d"
    r"|attributeerror: (?!nonetype|str |list |dict |tuple |int |float |tensor |numpy|function )"
    r"\S+ (?:object )?has no attr"
)
_TRY_FIX = "`llmdoctor fix -- COMMAND` runs your command with other releases until it works."


def missing_name(case: Case, failure: Failure) -> Finding | None:
    """None where the history does not account for it. A finding of severity "info" is only a possibility."""
    if not (missing := failure.missing):
        return None
    if plugin := _separate_package(case, failure):
        return plugin
    if _is_separate(missing):
        return None
    if missing.kind == "module" and "." not in missing.module:
        packages = tuple(name for name in top_modules() if len(name) >= _SHORTEST_PACKAGE)
        is_own = not ((failure.asker and failure.asker.package) or distribution_for(missing.module))
        return as_misspelt(case, name_meant(missing.module, packages)) if is_own else None
    found = (
        NameHistory(case, failure, missing, trace).finding() for trace in _likeliest(case, failure, missing)
    )
    return next(filter(None, found), None)


def between_packages(case: Case, failure: Failure) -> Finding | None:
    """Where no history tells which of two releases is the odd one, either may be the one to move."""
    missing, asker = failure.missing, failure.asker
    module = asker.package if asker and asker.package != MODELS_CODE else None
    who = package_of(module) if module else None
    if missing and missing.module:
        library = _asked_library(case, missing, module)
        return (
            _either_way(case, who, library, f"uses {missing}, which", "lacks", sure=bool(who))
            if library
            else None
        )
    if re.search(_AT_ODDS, case.clue.line) and len(met := _libraries(failure)) > 1:
        # transformers calls back into other packages' subclasses, and is then the one that has changed.
        library, who = sorted(map(package_of, met[:2]), key=lambda name: name != "transformers")
        return _either_way(case, who, library, "and", "do not fit together")
    if (
        missing
        and missing.kind == "argument"
        and who
        and who not in FOUNDATIONS
        and re.match(r"(?!.*forward)(?:_|.+\.)", missing.owner)
    ):
        owner = missing.owner.partition(".")[0]
        fix = f"If {who} is the newer of the two, downgrade it ({_before(case, who)}); else upgrade {who}."
        summary = f"{case.named(who)} calls {missing}, which the installed {owner} does not take."
        return case.finding(summary, f"{fix} {_TRY_FIX}", culprits=[who], problem=CONFLICT, severity="info")
    # Calls between libraries fail for many reasons, but an import has no input of the user's to blame.
    importing = (
        frame.package for frame in failure.frames if frame.function == "<module>" and frame.package != module
    )
    if who and (outer := next(filter(None, importing), None)):
        return _either_way(case, package_of(outer), who, "fails inside", "as it is imported")
    return None


def _asked_library(case: Case, missing: Missing, asking: str | None) -> str | None:
    """The installed library that lacks a name or a part, unless it is the one that asked."""
    top, listed = missing.module.partition(".")[0], distribution_for(missing.module)
    is_there = missing.kind == "name" or "." in missing.module.removeprefix("google.")
    if _is_separate(missing) or not is_there or not (asking or listed or "-packages/" in case.clue.line):
        return None
    # A name that torch or transformers has always had is missing for another reason than their age.
    has_it = top in FOUNDATIONS and any(trace.having for trace in traces(missing))
    return None if has_it or top in (asking, *sys.stdlib_module_names) else listed or normalised(top)


def _is_separate(missing: Missing) -> bool:
    """A module that comes in a package of its own, as optimum.onnxruntime does."""
    own = distribution_for(missing.module)
    return missing.kind == "module" and own != distribution_for(missing.module.partition(".")[0])


def _either_way(
    case: Case, who: str | None, library: str, before: str, after: str, *, sure: bool = False
) -> Finding:
    other = f"upgrade {who}" if who else "update the code that uses it, since the name may have moved"
    back = f"downgrade {library} ({_before(case, library)}), or {other}"
    return case.finding(
        f"{case.named(who) if who else 'The code'} {before} {case.named(library)} {after}.",
        f"If {library} is too new, {back}. If it is too old, upgrade {library}. {_TRY_FIX}",
        culprits=[who, library],
        problem=CONFLICT,
        severity="error" if sure else "info",
    )


def _before(case: Case, package: str) -> str:
    have = case.installed(package)
    return f"{package}<{series(have) if have else 'YOUR_VERSION'}"


def _libraries(failure: Failure) -> list[str]:
    """The innermost modules that are no mere carriers of a call, unless the user's own code failed."""
    frames = (frame for frame in failure.frames if not frame.is_python)
    modules = (frame.package for frame in takewhile(lambda frame: frame.package, frames))
    return [name for name in dict.fromkeys(modules) if name and name not in ("torch", MODELS_CODE)]


def _separate_package(case: Case, failure: Failure) -> Finding | None:
    """Of a namespace that many packages fill, as llama_index is."""
    missing = failure.missing
    if not missing or missing.kind != "module" or not missing.module.startswith("llama_index."):
        return None
    imported = re.search(r"(?:from|import) (llama_index\.\w+\.\w+)", failure.source)
    module = imported[1] if imported and imported[1].startswith(missing.module) else missing.module
    if module.split(".")[1] not in known("llama-index-kinds"):
        return None
    package = normalised("-".join(module.split(".")[:3]))
    if module.count(".") < 2:
        package += "-NAME"
    return case.finding(
        f"{module} comes in a package of its own, which is not installed.",
        f"Install {package}: each of LlamaIndex's integrations is named after its module.",
        changes=[Change(install=(package,))] if is_known(package) else [],
        culprits=[package],
        problem="package-missing",
    )


def _likeliest(case: Case, failure: Failure, missing: Missing) -> list[Trace]:
    seen = [package_of(module) for module in failure.packages]
    if missing.owner == "__init__":  # Python before 3.10 does not name the class
        guesses = (missing._replace(owner=f"{owner}.__init__") for owner in known("usual-classes"))
        missing = next(
            (guess for guess in guesses if any(trace.has_moved for trace in traces(guess))), missing
        )
    found = [trace for trace in traces(missing) if not case.lacks(trace.history.package)]
    if not found and (missing.module or not failure.frames):  # the log is another environment's
        found = list(traces(missing))
    return sorted(
        found,
        key=lambda trace: (
            not trace.having,
            trace.history.package not in seen,
            trace.history.package not in FOUNDATIONS,
        ),
    )
