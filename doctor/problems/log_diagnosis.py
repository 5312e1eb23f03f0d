"""Which of the problems seen in a program's output is the root cause."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from doctor.facts.evidence import Evidence
from doctor.facts.failure import Failure
from doctor.facts.finding import Finding, Location, Severity
from doctor.problems.case import Case, Clue
from doctor.problems.catalogue import PROBLEMS
from doctor.problems.failure import CHAINED, failure_at, read_log
from doctor.problems.known_errors import known_errors
from doctor.problems.log import Log
from doctor.problems.origin import other_environment, other_machine, other_versions
from doctor.problems.problem import Problem, Weight
from doctor.problems.steps import with_renewal
from doctor.problems.symptoms import symptom

_MOST_FINDINGS = 3
_MOST_EXCEPTIONS = 20  # that are looked up in the history, from the end of the log
_LONGEST_EVIDENCE = 500
_OWN_PYTHONS = {
    "python_embeded": "python_embeded\\python.exe in place of python",
    "installer_files/env": "first run the cmd_ script in its folder",
}
_VAGUE = ("program-crashes", "dependency-version-conflict")
_LACKS = re.compile("cannot import name|has no attribute|unexpected keyword argument|No module named")
_OF_TRANSFORMERS = ("transformers-too-old", "transformers-too-new")
_ABOUT_VERSIONS = (*_OF_TRANSFORMERS, "dependency-version-conflict", "package-missing", "not-environment")
_WARNS = r"[a-z]Warning\b|\bWARN(?:ING)?\b|^\W{0,2}[Ww]arning\b|\[W\d* |^W\d{4} |: W |^W |dlerror:"
# Source lines that name an exception without raising it.
_ONLY_NAMES = r"(?:\[?\d{1,6}\]? )?(?:from [\w.]{1,200} import |except [\w.(])"
# TensorFlow looks for CUDA whenever it is imported, as transformers 4 does even for a torch model.
_TENSORFLOW_LOOKS = "dso_loader.cc"
_FAR = 200  # lines: errors further apart belong to different failures
# An exception that we do not know may still follow from a grave warning, if it is about loading or the GPU.
_ABOUT_SETUP = r"(?i)^(?:Import|ModuleNotFound|OS)Error|cuda|gpu|\bhip\b"


def causes(evidence: Evidence) -> tuple[list[Finding], Evidence]:
    """[] where the cause is not known. Also the evidence that counts: a log may be another machine's."""
    log = read_log(evidence.log or "")
    note = ""
    if other_machine(log, evidence.host):
        evidence = Evidence(log=evidence.log)
    elif folder := other_environment(log, evidence.environment):
        evidence = Evidence(evidence.host, log=evidence.log)
        note = f" The log runs in {folder}: activate that environment first."
    elif other_versions(log, evidence.environment):
        evidence = Evidence(evidence.host, log=evidence.log)
    if own := next((how for sign, how in _OWN_PYTHONS.items() if log.has(sign)), None):
        note = note if evidence.environment else f" Use the program's own Python: {own}."
    problems = [*known_errors(), *PROBLEMS.values()]
    hits = _with_missing_names(_find_hits(log, problems, hints=False), log, evidence)
    hits = _rank(log, hits, problems)[:_MOST_FINDINGS]
    # The machine may have traced two of them to one cause.
    findings: dict[str, Finding] = {}
    for hit in hits:
        finding = _finding(hit, Case(evidence, hit.clue), note)
        findings.setdefault(finding.problem, finding)
    found, whole = list(findings.values()), Case(evidence, Clue(log, 0, {}))
    if found:
        found[0] = with_renewal(found[0], whole, is_general=not hits[0].is_known_error)
    if all(each.severity == "info" for each in found):
        found = _with_guesses(found, hits[0] if hits else None, whole)
    return found, evidence


def _with_guesses(hinted: list[Finding], best: Hit | None, case: Case) -> list[Finding]:
    """With no cause to name, the user's own words count for more than a resemblance in a calm line."""
    if best and best.is_known_error:
        return hinted
    guess = symptom(case) if case.log.last_exception < 0 else None
    if not guess:
        return hinted
    guess = PROBLEMS[guess.problem].completed(guess)
    says_more = best and guess.severity == "info" and (best.clue.reports_failure or guess.problem in _VAGUE)
    return [*hinted[:1], guess] if says_more else [guess, *hinted[:1]]


def _finding(hit: Hit, case: Case, note: str) -> Finding:
    found = hit.found or (hit.problem.advise(case) if hit.problem.advise else case.finding())
    found = PROBLEMS[found.problem or hit.problem.name].completed(found)
    remedy, summary = found.remedy, found.summary
    failure = failure_at(case.log, hit.clue.number)
    if any(not command.startswith("llmdoctor install") for command in remedy.commands) and note:
        remedy = replace(remedy, summary=remedy.summary.rstrip(":.") + "." + note)
    severity: Severity = "warning" if hit.warning else "error"
    only_libraries = found.problem == "not-environment" and failure.frames and not failure.users_frame
    if found.severity == "info" or ((hit.weight == Weight.HINT or only_libraries) and not found.confirmed):
        severity, summary = "info", f"One possibility: {summary}"
    return replace(
        found,
        severity=severity,
        summary=summary,
        evidence=_evidence(hit),
        remedy=remedy,
        locations=found.locations or _users_line(failure),
        confirmed=found.confirmed if case.host or case.environment else None,
    )


def _users_line(failure: Failure) -> tuple[Location, ...]:
    frame = failure.users_frame
    is_file = frame and frame.path.endswith(".py") and "ipykernel_" not in frame.path
    return (Location(frame.path, frame.line or None),) if frame and is_file else ()


def _evidence(hit: Hit) -> str:
    line = " ".join(line.strip() for line in hit.clue.log.lines[hit.clue.number : hit.last + 1])
    if len(line) <= _LONGEST_EVIDENCE:
        return line
    start = max(hit.column - _LONGEST_EVIDENCE // 4, 0)
    end = start + _LONGEST_EVIDENCE
    return ("..." if start else "") + line[start:end] + ("..." if end < len(line) else "")


class Hit(NamedTuple):
    problem: Problem
    clue: Clue
    last: int  # the line on which the match ends
    column: int
    weight: Weight
    warning: bool  # the program went on after printing it
    found: Finding | None = None  # where it was worked out as the line was found

    @property
    def is_known_error(self) -> bool:
        """A row of known_errors.json, which names one case of its problem."""
        return self.problem is not PROBLEMS[self.problem.name]


def _find_hits(log: Log, problems: Iterable[Problem], *, hints: bool) -> list[Hit]:
    hits = []
    for problem in problems:
        for wording in problem.wordings:
            if hints != (wording.weight == Weight.HINT):
                continue
            for phrase in wording.phrases:
                for place in log.places(phrase):
                    clue = Clue(log, place.first, {**wording.facts, **place.facts})
                    if not re.match(_ONLY_NAMES, clue.line) and wording.holds(clue):
                        warning = wording.warns or _warns(log, place.first)
                        weight = Weight.HINT if _TENSORFLOW_LOOKS in clue.line else wording.weight
                        hits.append(Hit(problem, clue, place.last, place.column, weight, warning))
    return hits


def _with_missing_names(hits: list[Hit], log: Log, evidence: Evidence) -> list[Hit]:
    """On a line that misses a name, the libraries' history says more than a phrase about versions does."""
    lines = reversed(list(enumerate(log.folded)))
    raised = (number for number, line in lines if log.exception_at(number) or _LACKS.search(line))
    # Of a line that repeats, the first has the frames: later ones quote it.
    for number in {log.folded[number]: number for number in islice(raised, _MOST_EXCEPTIONS)}.values():
        case, failure = Case(evidence, Clue(log, number, {})), failure_at(log, number)
        alike = [hit for hit in hits if log.folded[hit.clue.number] == log.folded[number]]
        if (failure.missing or failure.packages[1:]) and (found := _by_history(case, failure, alike)):
            weight = max([found[1], *(hit.weight for hit in alike if found[1] != Weight.HINT)])
            hit = Hit(PROBLEMS[found[0].problem], case.clue, number, 0, weight, _warns(log, number), found[0])
            hits = [*(each for each in hits if each not in alike), hit]
    return hits


def _by_history(case: Case, failure: Failure, rivals: list[Hit]) -> tuple[Finding, Weight] | None:
    from doctor.problems.moved_names import between_packages, missing_name

    names = {hit.problem.name for hit in rivals}
    sure = {hit.problem.name for hit in rivals if hit.weight >= Weight.ERROR}
    # A whole package outside site-packages may be a real one, and no stray file.
    is_stray = "module-shadowed" in names and not case.clue.says("/__init__.py)")
    has_cure = any(hit.weight >= Weight.ERROR and hit.is_known_error for hit in rivals)
    if is_stray or has_cure or not names <= {*_ABOUT_VERSIONS, "module-shadowed"}:
        return None
    if failure.missing and case.log.has(f"partially initialized module '{failure.missing.module}'"):
        return None  # the package misses a part of itself, so no other release is wanted
    if found := missing_name(case, failure):
        # Of a model's own class the history only infers the bases, where a phrase knows the very case.
        inferred = (
            failure.missing and failure.missing.owner and sure & set(_OF_TRANSFORMERS) - {found.problem}
        )
        if inferred or (found.problem == "not-environment" and "module-shadowed" in names):
            return None
        if found.severity == "error":
            return found, Weight.ERROR
    if not sure and (found := found or between_packages(case, failure)):
        if found.severity == "error" or "package-missing" in names:  # the package is there, but for a part
            return found, Weight.SYMPTOM
        return (
            (found, Weight.HINT)
            if not rivals or (names == {"not-environment"} and failure.packages)
            else None
        )
    return None


def _rank(log: Log, hits: list[Hit], problems: Collection[Problem]) -> list[Hit]:
    """The root cause, then the other faults that the log shows apart from it."""
    # A known error weighs as much as any general phrase on its line.
    heaviest = {hit.clue.number: hit.weight for hit in sorted(hits, key=lambda hit: hit.weight)}
    hits = [
        hit._replace(weight=heaviest[hit.clue.number])
        if hit.is_known_error and hit.weight == Weight.ERROR
        else hit
        for hit in hits
    ]
    guesses = [hit for hit in hits if hit.weight == Weight.HINT]
    hits = [hit for hit in hits if hit.weight != Weight.HINT]
    failures = _by_failure(log, [hit for hit in hits if not hit.warning])
    # What stopped the program comes last, unless it is a mere symptom of something before it.
    stoppers = sorted(map(_best, reversed(failures)), key=_is_mere_symptom)
    stopper = (
        stoppers[0] if stoppers else _lesser_sign(log, hits + _find_hits(log, problems, hints=True) + guesses)
    )
    if stopper is None:
        return []

    explained = [stopper]
    while causes := [hit for hit in hits if _explains(hit, explained)]:
        explained.append(_best(causes))
    root = explained[-1]
    ranked = {root.problem.name: root}
    for hit in stoppers[1:]:
        follows = any(
            hit.problem.name in (known.problem.name, *known.problem.leads_to) for known in explained
        )
        if hit.weight >= Weight.ERROR and not follows:
            ranked.setdefault(hit.problem.name, hit._replace(warning=True))
    ranked[root.problem.name] = root._replace(warning=stopper.warning)
    return list(ranked.values())


def _is_mere_symptom(hit: Hit) -> bool:
    return hit.weight == Weight.SYMPTOM and not hit.problem.stands_alone


def _lesser_sign(log: Log, hits: list[Hit]) -> Hit | None:
    """With no known error: a grave warning, else a hint in an exception, else any other warning or hint."""
    standing = [hit for hit in hits if _may_have_stopped(log, hit)]
    # Some rows answer any crash of a program, so another hint that fits says more.
    hints = [hit for hit in standing if hit.weight == Weight.HINT]
    if any(hit.problem.name not in _VAGUE for hit in hints):
        standing = [
            hit
            for hit in standing
            if not (hit in hints and hit.is_known_error and hit.problem.name in _VAGUE)
        ]
    tiers = (
        [hit for hit in standing if hit.weight >= Weight.ERROR],
        [hit for hit in standing if hit.weight == Weight.HINT and hit.clue.is_exception],
        [hit for hit in standing if hit.weight == Weight.WARNING],
        standing,
    )
    return next((_best(tier) for tier in tiers if tier), None)


def _warns(log: Log, number: int) -> bool:
    if log.exception_at(number):
        return False
    line, above = log.folded[number], log.folded[number - 1] if number else ""
    goes_on = "Warning: " in above and above.endswith(":")
    return goes_on or bool(re.search(_WARNS, line[:400]))


def _best(hits: list[Hit]) -> Hit:
    """Python prints a chain's root first, as builds do. Of that problem's hits, the richest is quoted."""
    first = min(hits, key=lambda hit: (-hit.weight, not hit.clue.reports_failure, hit.clue.number))
    same = [hit for hit in hits if hit.problem is first.problem and hit.weight == first.weight]
    return min(
        same, key=lambda hit: (hit.clue.line.startswith("raise "), -len(hit.clue.facts), hit.clue.number)
    )


def _explains(hit: Hit, explained: list[Hit]) -> bool:
    if any(hit.problem.name == known.problem.name for known in explained):
        return False
    return hit.weight != Weight.SYMPTOM and explained[-1].problem.name in hit.problem.leads_to


def _by_failure(log: Log, hits: list[Hit]) -> list[list[Hit]]:
    """A failure starts at each traceback that is not chained to the one before it."""
    starts: list[int] = []
    links: list[int] = []
    for number, line in enumerate(log.folded):
        if "Traceback (most recent call last)" in line:
            chained = any(
                link in above for above in log.folded[max(number - 5, 0) : number] for link in CHAINED
            )
            (links if chained else starts).append(number)
    failures: list[list[Hit]] = []
    before = None
    for hit in sorted(hits, key=lambda hit: hit.clue.number):
        now = hit.clue.number
        if (
            before is None
            or bisect_right(starts, before) != bisect_right(starts, now)
            or (now - before > _FAR and bisect_right(links, before) == bisect_right(links, now))
        ):
            failures.append([])
        failures[-1].append(hit)
        before = now
    return failures


def _may_have_stopped(log: Log, hit: Hit) -> bool:
    """A warning or a hint is not the answer to an exception after it that has nothing to do with it."""
    if hit.clue.is_exception or log.last_exception <= hit.last:
        return True
    return hit.weight >= Weight.ERROR and bool(re.search(_ABOUT_SETUP, log.folded[log.last_exception]))
