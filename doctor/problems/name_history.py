"""What one library's history says of a missing name: which release has it, and which package should move."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from functools import cache, cached_property
from itertools import groupby

from doctor.facts.environment import normalised
from doctor.facts.failure import Failure, Frame, Missing
from doctor.facts.finding import Change, Finding
from doctor.facts.history import History, Trace, history_of, libraries_with, traces
from doctor.facts.known_packages import distribution_for, is_known
from doctor.facts.requirements import Requirement, name_of
from doctor.planner.versions import number, series
from doctor.problems.case import Case
from doctor.problems.stack import known, newest_transformers, objector, older

_NUMBER = r"\d[a-z]?"  # as in Gemma3 and Gemma3n
_SHORTEST = 5  # letters; shorter names are one slip from too many others
_LONG_LIFE = 730  # days
_PYTHONS_OWN = ("bool", "float", "int", "str")  # NumPy has classes of these names
_BUILT_FOR_ONE_TORCH = ("torchvision", "torchaudio")
FOUNDATIONS = ("torch", "transformers")  # other libraries copy the names of their classes
MODELS_CODE = "transformers_modules"
CONFLICT = "dependency-version-conflict"


def package_of(module: str) -> str:
    return distribution_for(module) or normalised(module)


def as_misspelt(case: Case, meant: str | None) -> Finding | None:
    if not meant:
        return None
    summary = f"The script has a misspelt name: it should be {meant}."
    return case.finding(summary, f"Write {meant} there.", problem="not-environment")


@cache  # a log may repeat one error hundreds of times, and transformers has thousands of names
def name_meant(name: str, known: tuple[str, ...]) -> str | None:
    typed = name.lower()
    same_letters = next((other for other in known if other.lower() == typed and other != name), None)
    if same_letters or len(name) < _SHORTEST or name in known:
        return same_letters
    # Another number is another model or number type, which a later release may have.
    numbers = re.findall(_NUMBER, name)
    near = (other for other in known if _one_slip(typed, other.lower()))
    return next((other for other in near if re.findall(_NUMBER, other) == numbers), None)


def _one_slip(typed: str, meant: str) -> bool:
    """A letter too many, too few or wrong, or two that changed places."""
    while typed and typed[:1] == meant[:1]:
        typed, meant = typed[1:], meant[1:]
    swapped = typed[1::-1] + typed[2:]
    return typed[1:] in (meant, meant[1:]) or meant in (swapped, meant[:1] + typed)


class NameHistory:
    """One library's account of what is missing."""

    def __init__(self, case: Case, failure: Failure, missing: Missing, trace: Trace) -> None:
        self.case, self.failure, self.missing, self.trace = case, failure, missing, trace
        self.history, self.library = trace.history, trace.history.package
        self.pins = {each.name: each for each in case.evidence.requirements if each.specifier}

    def finding(self) -> Finding | None:
        asker = self.failure.asker
        if self.missing.module and asker and asker.package and package_of(asker.package) == self.library:
            return None  # it misses a part of itself, so its files are of two releases
        if self.missing.owner in _PYTHONS_OWN or (self.missing.owner and not self._may_be_ours):
            return None
        if not self.trace.having:
            return self._never_had()
        if not self.trace.has_moved:
            only_a_file = self.missing.name and self.missing.name not in self.history.names(
                self.missing.module
            )
            return self._slip() if only_a_file and self.missing.module else None
        have = self.case.installed(self.library)
        nearest, is_later = (self._nearest_to(have) if have else self._likeliest_end()) or (None, False)
        # A newer torch is a matter of builds and drivers, which its own topic knows.
        if nearest is None or (self.library == "torch" and self.trace.has(self.history.newest)):
            return None
        if is_later and not self.missing.module and self.failure.asker not in (None, self._frame):
            return None  # the library knows the name, so what lacks it is somebody's subclass
        if is_later and self._is_set_on_the_way:
            return None
        found = self._too_old(nearest) if is_later else self._too_new(nearest)
        return replace(found, confirmed=True if have else None, severity="error" if self._is_sure else "info")

    def _nearest_to(self, have: str) -> tuple[int, bool] | None:
        """The nearest release that has it, and whether that is a later one. None if this one has it."""
        place = self.history.place_of(have)
        if place is None:
            return None
        # A version that is not recorded lies between this place and the one before.
        is_recorded = place <= self.history.newest and number(self._version(place)) == number(have)
        around = {min(place, self.history.newest), place if is_recorded else max(place - 1, 0)}
        if all(map(self.trace.has, around)):
            return None
        nearest = min(self.trace.places, key=lambda at: abs(at - place + 0.5))
        return nearest, nearest >= place

    def _likeliest_end(self) -> tuple[int, bool]:
        """With no version to go by: of its last long life, the end, or the start if it has not ended."""
        lives = groupby(enumerate(self.trace.places), key=lambda each: each[1] - each[0])
        spans = ([place for _, place in run] for _, run in lives)
        life = max(spans, key=lambda span: (min(self._days(span), _LONG_LIFE), span[-1]))
        return (life[0], True) if self.trace.whole >> life[-1] == 1 else (life[-1], False)

    def _days(self, life: list[int]) -> int:
        first, last = (date.fromisoformat(self.history.releases[at].date) for at in (life[0], life[-1]))
        return (last - first).days

    @property
    def _may_be_ours(self) -> bool:
        """Scripts have classes and functions of their own, with names such as MyConfig and load."""
        owner, _, method = self.missing.owner.partition(".")
        used = [frame.package for frame in self.failure.frames if frame.package and not frame.only_looks_up]
        if self.missing.kind == "argument" and not method and "_" not in owner:
            return self.library in map(package_of, used) or bool(self.case.installed(self.library) and used)
        is_recorded = libraries_with(owner) or self.history.name("transformers", owner)
        return bool(is_recorded or used or not self.failure.frames)

    @property
    def _is_set_on_the_way(self) -> bool:
        """A library may set a private attribute long before its class declares it. Old code skips that."""
        return self.missing.kind == "attribute" and self.missing.name.startswith("_") and not self._asker

    @property
    def _is_sure(self) -> bool:
        """A class's name alone does not show that it is this library's."""
        if self.missing.module or self.library in map(package_of, self.failure.packages):
            return True
        several = sum(bool(trace.having) for trace in traces(self.missing)) > 1
        is_plain = self.missing.kind == "attribute" and "_" not in self.missing.name
        return bool(self.case.installed(self.library)) or not (several or is_plain)

    @cached_property
    def _frame(self) -> Frame | None:
        """The innermost code outside the library."""
        outside = (frame for frame in self.failure.frames if not (frame.is_python or frame.only_looks_up))
        return next((f for f in outside if not f.package or package_of(f.package) != self.library), None)

    @cached_property
    def _asker(self) -> str | None:
        """The package that asked. None for the user's own code, a model's, or where the log does not say."""
        module = self._frame.package if self._frame else None
        return package_of(module) if module and module != MODELS_CODE else None

    @property
    def _who(self) -> str:
        if self._asker:
            return self.case.named(self._asker)
        return "The model's own code" if self._frame and self._frame.package else "The code"

    def _version(self, place: int) -> str:
        return self.history.releases[place].version

    def _slip(self) -> Finding | None:
        """A library's own code has no such slips."""
        name = self.missing.name or self.missing.module.rpartition(".")[2]
        is_users = not (self._frame and self._frame.package)
        return as_misspelt(self.case, name_meant(name, self.trace.beside)) if is_users else None

    def _never_had(self) -> Finding | None:
        name = self.missing.name
        if misspelt := self._slip():
            return misspelt
        if self.missing.kind == "argument" and not (self.case.clue.in_own_script or self.failure.packages):
            summary = f"No release of {self.library} up to {self._version(-1)} takes {self.missing}."
            fix = f"Remove the argument. If it is very new, upgrade {self.library}."
            return self.case.finding(summary, fix, problem=CONFLICT, severity="info")
        if self.missing.kind != "name" or not self.case.clue.in_own_script or name.startswith("_"):
            return None
        have, newest = self.case.installed(self.library), self._version(-1)
        # New releases of transformers bring new models, and seldom anything else.
        is_sure = older(have, newest) is False or name.startswith("Auto") or self.library == "huggingface-hub"
        if self.library == "transformers" and not is_sure:
            return None
        from difflib import get_close_matches

        near = "".join(
            f" The nearest is {each}." for each in get_close_matches(name, self.trace.beside, 1, 0.8)
        )
        return self.case.finding(
            f"No release of {self.library} from {self._version(0)} to {newest} has {self.missing}.",
            f"The name is wrong, or belongs to another package.{near}",
            problem="not-environment",
            severity="error" if is_sure else "info",
        )

    def _too_old(self, first: int) -> Finding:
        release, have = self.history.releases[first], self.case.installed(self.library)
        summary = f"{self._who} uses {self.missing}, which {self.library} has from {release.version} on"
        summary += f"; {have} is installed." if have else "."
        forward = f"{self.library}>={release.version}"
        fix = f"Upgrade {self.library} to {release.version} or later."
        changes = [self._change(self._within(first, forward))]
        if back := self._asker_before(self._asker, release.date):
            keeps_pin = self.library in self.pins and self._asker not in self.pins
            changes.insert(0 if keeps_pin else 1, self._change(back))
            if keeps_pin:
                fix = f"Your project pins {self.library}, so install {back}, from before it needed that."
            else:
                fix += f" Or keep it, and install {back}."
        elif suspects := [self._asker_before(each, release.date) for each in self._suspects()]:
            fix += f" Or keep it, and hold back the package that asks: {' or '.join(filter(None, suspects))}."
        if least := self._python_needed(release.python):
            fix = f"That needs Python {least} or later, so make a new environment:"
            command = self.case.command(
                "llmdoctor", "install", "--python-version", known("python-for-new-code"), "--with", forward
            )
            return self.case.finding(
                summary, fix, [command], culprits=[self.library], problem="python-too-old"
            )
        return self._finding(summary, fix, changes, is_new=False)

    def _too_new(self, last: int) -> Finding:
        version, have = self._version(last), self.case.installed(self.library)
        first = self.trace.places[0]
        came_late = not have and self.trace.whole & ((1 << first) - 1)
        span = f"had only from {self._version(first)} to" if came_late else "dropped after"
        summary = f"{self._who} uses {self.missing}, which {self.library} {span} {version}"
        summary += f"; {have} is installed." if have else "."
        after = self._version(last + 1)
        bound = f"<{series(after).removesuffix('.0')}" if series(after) != series(version) else f"<={version}"
        back = f"go back to {self.library}{bound}"
        # Named in the command, a package that does not accept the older release goes back with it.
        blocker = objector(self.case, self.library, version)
        beside = dict.fromkeys(filter(None, [*self._held_back(last), *self._kin(last), blocker]))
        changes = [] if blocker in self.pins else [self._change(f"{self.library}=={version}", *beside)]
        if self.library == "torch" or (
            self.library == "transformers" and older(version, known("oldest-transformers-to-pin"))
        ):
            changes = []
        if self.library in _BUILT_FOR_ONE_TORCH:
            back, changes = f"{back}, with the torch of the same release", self._with_its_torch(version)
        edit, code = self._edit()
        if self._asker:
            mended = self._asker_after(self._asker)
            upgrade = Change(
                install=(mended or self.case.newer(self._asker),),
                upgrade=not (mended or self.case.installed(self._asker)),
            )
            upgrades = f"upgrade {self._asker}" + (
                f" to {mended.partition('>=')[2]} or later" if mended else ""
            )
            holds = self.library in self.pins or (blocker and blocker != self._asker) or not changes
            first = holds and self._asker not in self.pins
            if is_known(self._asker) or self.case.installed(self._asker):
                changes.insert(0 if first else len(changes), upgrade)
            fix = f"{upgrades}, or {back}." if first else f"{back}, or {upgrades}."
            fix += f" {blocker} does not accept the older {self.library}." if blocker and first else ""
            code = []
        elif self._frame and self._frame.package:
            fix = f"{back}. Or leave out `trust_remote_code`, if transformers has this model built in by now."
        else:
            if not (self.failure.frames or edit.startswith("upgrade")):
                edit = f"upgrade the package that uses it, or in your own code {edit}"
            if callers := list(filter(None, map(self._asker_after, self._suspects()))):
                edit = edit.replace("that uses it", f"that uses it ({' or '.join(callers)})")
            fix = f"{edit}. Or keep the code as it is, and {back}:" if changes else f"{edit}, or {back}."
        return self._finding(summary, fix[0].upper() + fix[1:], changes, is_new=True, code=code)

    def _finding(
        self, summary: str, fix: str, changes: list[Change], *, is_new: bool, code: list[str] | None = None
    ) -> Finding:
        moved = [name_of(line) for change in changes[:1] for line in change.install]
        for pin in (self.pins[name] for name in moved[:1] if name in self.pins):
            fix = f"{fix.rstrip(':.')}. To make that last, change {pin.where}, which asks for {pin}."
        problem = CONFLICT
        if self.library == "transformers":
            problem = "transformers-too-new" if is_new else "transformers-too-old"
        culprits = [*moved[:1], self.library, self._asker]
        return self.case.finding(summary, fix, (), code or (), culprits, problem=problem, changes=changes)

    def _edit(self) -> tuple[str, list[str]]:
        """How code is written for the newest release."""
        missing = self.missing
        if new := self.history.replacement(missing):
            lacking = self._from_elsewhere(new) if missing.module else ""
            return f"write {new} in place of {missing.name or missing.module}{lacking}", []
        imported = re.match(r"from ([\w.]+) import ([\w, ]+)", self.failure.source)
        names = (
            [missing.name]
            if missing.kind == "name"
            else imported[2].replace(",", " ").split()
            if imported and missing.module
            else []
        )
        homes = [(self.history.home_of(name), name) for name in names if name != "as"]
        if not homes or not all(home for home, _ in homes):
            top = ".".join(str(missing).split(".")[:2])
            if not (missing.module and (home := self.history.home_of(top))):
                who = (
                    "change the code"
                    if self.failure.frames
                    else "upgrade the package that uses it, or change the code"
                )
                return f"{who} for the newer {self.library}", []
            moved = str(missing).replace(top, home, 1)
            if missing.kind == "module":
                return f"import from {moved}{self._from_elsewhere(moved)}", []
            homes = [(moved.rpartition(".")[0], missing.name)]
        lines = [f"from {home} import {name}" for home, name in homes]
        return f"import it from its new place, {homes[0][0]}{self._from_elsewhere(homes[0][0] or '')}", lines

    def _from_elsewhere(self, module: str) -> str:
        package = distribution_for(module)
        is_kin = package and package != self.library and package.startswith(self.library)
        lacking = package and (self.case.lacks(package) or (is_kin and not self.case.installed(package)))
        return f" (install {package} for that)" if lacking else ""

    def _change(self, *lines: str) -> Change:
        """With the project's pins of what these depend on, which an installer would otherwise move."""
        moved = set(map(name_of, lines))
        packages = self.case.survey.packages
        needed = {name_of(line) for name in moved if name in packages for line in packages[name].requires}
        kept = (self.pins[name] for name in sorted(needed - moved - {"torch"}) if name in self.pins)
        return Change(install=(*lines, *(f"{pin.name}{pin.specifier}" for pin in kept if self._holds(pin))))

    def _holds(self, pin: Requirement) -> bool:
        have = self.case.installed(pin.name)
        return bool(have and pin.allows(have))

    def _within(self, first: int, requirement: str) -> str:
        """No further than the last release that has it, that suits torch, or that a pinned asker has met."""
        last = self.trace.places[-1]
        if self._asker in self.pins and (day := self._asker_date()):
            last = min(last, max(first, self.history.place_on(day)))
        if self.library == "transformers" and (newest := newest_transformers(self.case)):
            return (
                f"transformers=={min(newest, self._version(last), key=number)}"
                if not older(newest, self._version(first))
                else requirement
            )
        return requirement if last == self.history.newest else f"{self.library}=={self._version(last)}"

    def _python_needed(self, requires: str) -> str | None:
        python = self.case.environment.version if self.case.environment else self.case.log.python
        least = re.search(r">= ?(3\.\d+)", requires)
        return least[1] if least and older(python, least[1]) else None

    def _suspects(self) -> list[str]:
        """Where the traceback is cut off: the usual callers that do import the name."""
        usual = known("usual-callers") if self.missing.module and not self.failure.frames else ()
        return [name for name in usual if name != self.library and self._asking_releases(name)]

    def _asker_date(self) -> str | None:
        history, have = history_of(self._asker or ""), self.case.installed(self._asker or "")
        place = history.place_of(have) if history and have else None
        return history.releases[min(place, history.newest)].date if history and place is not None else None

    def _asking_releases(self, asker: str | None) -> tuple[History, int] | None:
        history = history_of(asker or "")
        if not (history and self.missing.module):
            return None
        uses, mask = history.names("uses"), 0
        for name in (name for name in uses if f"{name}.".startswith(f"{self.missing}.")):
            mask |= uses[name]
        return (history, mask) if mask else None

    def _asker_after(self, asker: str) -> str | None:
        """The asker's first release that no longer imports it."""
        history, mask = self._asking_releases(asker) or (None, 0)
        if not history or mask >> history.newest:
            return None
        return f"{asker}>={history.releases[mask.bit_length()].version}"

    def _asker_before(self, asker: str | None, day: str) -> str | None:
        """The asker's last release that does not import it, or else its last from before it existed."""
        history, mask = self._asking_releases(asker) or (history_of(asker or ""), 0)
        if not history:
            return None
        place = (mask & -mask).bit_length() - 2 if mask else history.place_on(day)
        return f"{asker}=={history.releases[place].version}" if place >= 0 else None

    def _held_back(self, place: int) -> Iterator[str]:
        """An old release needs the names that it imports from other libraries."""
        if self.library == "transformers":  # it declares its own bounds
            return
        day, needs = self.history.releases[place].date, dict[History, int]()
        for dotted, mask in self.history.names("uses").items():
            module, _, name = dotted.rpartition(".")
            if mask >> place & 1 and package_of(module) in known("held-back-with-callers"):
                for trace in traces(Missing("name", module, name=name))[:1]:
                    if trace.has(trace.history.place_on(day)):
                        needs[trace.history] = needs.get(trace.history, -1) & trace.having
        for other, having in needs.items():
            have, last = self.case.installed(other.package), having.bit_length() - 1
            now = min((other.place_of(have) if have else None) or other.newest, other.newest)
            if last < now and not (other.package in self.pins or self.case.lacks(other.package)):
                yield f"{other.package}<={other.releases[last].version}"

    def _kin(self, place: int) -> Iterator[str]:
        """A family such as LangChain's shares a core. Named in the command, each member moves with it."""
        family, wanted = f"{self.library.partition('-')[0]}-", series(self._version(place))
        start = next(release.date for release in self.history.releases if series(release.version) == wanted)
        for name in sorted(self.case.survey.packages.keys() - {self.library, *self.pins}):
            kin = history_of(name) if name.startswith(family) else None
            if kin and kin.releases[0].date <= start:
                yield name

    def _with_its_torch(self, version: str) -> list[Change]:
        from doctor.planner.releases import releases_of

        release = releases_of(self.library).get(version)
        torch = release and release.requires.get("torch")
        # Elsewhere PyPI's torch is a CPU build, and may replace one that uses the card.
        if not torch or self.case.system == "windows":
            return []
        return [Change(install=(f"{self.library}=={version}", f"torch{torch}"))]
