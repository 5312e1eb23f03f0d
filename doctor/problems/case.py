"""What a topic of the catalogue is given: the evidence, and the pieces that it builds a finding from."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from itertools import dropwhile
from typing import NamedTuple

from doctor import shell
from doctor.data import load
from doctor.facts.environment import Environment, ImportFailure, LoadFault, Survey
from doctor.facts.evidence import Evidence, Supply
from doctor.facts.failure import Frame
from doctor.facts.finding import Change, Finding, Location, Remedy, Severity
from doctor.facts.host import Host, System
from doctor.facts.plan import Plan
from doctor.facts.requirements import name_of
from doctor.planner.versions import number, satisfies
from doctor.problems.commands import Command, commands_for, install_command, uninstall_command
from doctor.problems.log import Log

_NOT_REACHED = "An inference does not seem to import it. `llmdoctor check --deep` runs one to make sure."
_STEPS_SHOWN = 4


class Clue(NamedTuple):
    log: Log
    number: int  # of the line
    facts: dict[str, str]

    @property
    def line(self) -> str:
        return self.log.folded[self.number].lower()

    @property
    def is_exception(self) -> bool:
        return self.log.exception_at(self.number) is not None

    @property
    def reports_failure(self) -> bool:
        return self.says("error", "exception", "fail", "fatal")

    @property
    def in_own_script(self) -> bool:
        """A short, whole traceback that never enters a library. A long one is an application's."""
        frames = self._callers
        return (
            0 < len(frames) <= 4
            and not any(frame.package for frame in frames)
            and not frames[0].is_python
            and self.log.has("in <module>")
        )

    @property
    def asker(self) -> Frame | None:
        """The code that asked for a name which is not there."""
        return next((frame for frame in self._callers if not frame.is_python), None)

    @property
    def _callers(self) -> list[Frame]:
        """The frames, without the innermost ones that only look a name up."""
        return list(dropwhile(lambda frame: frame.only_looks_up, self.frames))

    @property
    def frames(self) -> list[Frame]:
        return self.log.frames_above(self.number)

    @property
    def packages(self) -> list[str]:
        """The installed modules that the traceback runs through, the innermost first."""
        return list(dict.fromkeys(frame.package for frame in self.frames if frame.package))

    @property
    def caller_of_torch(self) -> str | None:
        """The innermost installed module other than torch."""
        return next((package for package in self.packages if package != "torch"), None)

    def raised_in(self, *parts: str) -> bool:
        """The path of the innermost frame outside Python itself holds one of `parts`."""
        path = next((frame.path for frame in self.frames if not frame.is_python), "")
        return any(part in path for part in parts)

    def says(self, *words: str) -> bool:
        return any(word in self.line for word in words)


def _public_plan(host: Host) -> Plan | None:
    from doctor.planner.planner import choose

    return choose([host]).plan


class Case:
    """The evidence, and the line of its log that shows a problem. A check of facts has a blank line."""

    def __init__(self, evidence: Evidence, clue: Clue | None = None) -> None:
        self.evidence = evidence
        self.clue = clue or Clue(Log(""), 0, {})
        self.host, self.environment = evidence.host, evidence.environment
        listed = self.environment and (self.environment.saved_survey or Survey(self.environment.packages))
        self.survey = evidence.survey or listed or Survey({})
        self.found: list[Finding] = []  # by the checks of earlier stages

    def text_only(self) -> Case:
        return Case(Evidence(log=self.evidence.log), self.clue)

    @property
    def log(self) -> Log:
        return self.clue.log

    @property
    def system(self) -> System | None:
        return self.host.os if self.host else self.log.system or self.log.account.system

    @property
    def target(self) -> Host | None:
        """The machine whose shell commands are written for."""
        if self.host or not self.system:
            return self.host
        return Host(os=self.system, arch="unknown")

    @property
    def python(self) -> str:
        return self.environment.python if self.environment else "python"

    def fact(self, name: str) -> str | None:
        return self.clue.facts.get(name)

    def path(self, name: str = "path") -> str | None:
        """A fact that is a path, with its slashes as the log has them."""
        path = self.fact(name)
        if path and (backward := path.replace("/", "\\")) in self.log.lines[self.clue.number]:
            return backward
        return path

    def installed(self, package: str) -> str | None:
        """Its version. None does not say that it is absent: `lacks` does."""
        if found := self.survey.packages.get(package):
            return found.version
        return None if self.lacks(package) else self.log.account.versions.get(package)

    def lacks(self, package: str) -> bool | None:
        return self.environment.lacks(package) if self.environment else None

    def supply(self) -> Supply:
        return self._supply

    @cached_property
    def _supply(self) -> Supply:
        from doctor.planner.builds import index_url

        if self.evidence.supply:
            return self.evidence.supply()
        return Supply((), lambda _name, _version: False, lambda build: index_url(build) or "", _public_plan)

    def plan(self) -> Plan | None:
        """What suits this machine and this environment's Python, from the user's sources."""
        return self._plan

    @cached_property
    def _plan(self) -> Plan | None:
        from doctor.probe.host import with_python

        if self.host is None or "os" in self.host.unknown or self.host.arch == "unknown":
            return None
        probed = self.environment and not self.environment.described
        return self.supply().plan(with_python(self.host, self.environment) if probed else self.host)

    def named(self, name: str) -> str:
        return f"{name} {self.installed(name) or ''}".rstrip()

    def fails_in(self, package: str) -> bool:
        return self.survey.failure is not None and self.survey.failure.package == package

    def bounded(self, name: str, more: str = "") -> str:
        """A requirement that keeps within what the LLM libraries here declare."""
        return name + ",".join(bound for kind in self._tightest(name, more) for bound in kind)

    def is_contested(self, name: str) -> bool:
        """No version of it would suit all that require it."""
        lower, upper, others = self._tightest(name)
        pins = {bound for bound in others if bound.startswith("==")}
        apart = any(number(low) >= number(up) and "=" not in up for low in lower for up in upper)
        return apart or len(pins) > 1

    def _tightest(self, name: str, more: str = "") -> tuple[list[str], list[str], list[str]]:
        bounds = dict.fromkeys(
            filter(None, [more, *self._declared.get(name, ()), *self._clear_of_breaks(name)])
        )
        lower = sorted((b for b in bounds if b[0] == ">"), key=lambda b: (number(b), "=" not in b))
        upper = sorted((b for b in bounds if b[0] == "<"), key=lambda b: (number(b), "=" in b))
        return lower[-1:], upper[:1], [bound for bound in bounds if bound[0] not in "<>"]

    @cached_property
    def _declared(self) -> Mapping[str, tuple[str, ...]]:
        """What the LLM libraries require of each package. Without a survey, their metadata tells."""
        if self.survey.bounds or self.environment is None:
            return self.survey.bounds
        from doctor.probe.installed.requirements import Requirements

        declared = Requirements(self.environment, self.survey.packages)
        libraries = ["torch", "transformers", *load("packages")["tools"]["packages"]]
        return declared.bounds(declared.closure(libraries))

    def _clear_of_breaks(self, name: str) -> Iterator[str]:
        """The bounds that keep a package from a break that is known, given what is installed beside it."""
        for row in load("packages")["known_breaks"]["rows"]:
            sides = {row["package"]: row["versions"], row["other"]: row["beside"]}
            if name_of(cure := row["cures"][0]) == name and row["beside"] and sides.pop(name, None):
                ((other, affected),) = sides.items()
                if (version := self.installed(other)) and satisfies(version, affected):
                    yield cure[len(name) :]

    def newer(self, name: str) -> str:
        return self.bounded(name, f">{(self.installed(name) or '0').partition('+')[0]}")

    def upgrading(self, name: str) -> Change:
        """Past the installed release, where that is known."""
        return Change(install=(self.newer(name),)) if self.installed(name) else Change((name,), upgrade=True)

    def reinstalling(self, name: str) -> Change:
        version = self.installed(name)
        build = None
        if version and name.startswith("torch") and not self.supply().has_wheel(name, version):
            build = self.environment.torch_build if self.environment and "+" in version else None
        return Change(reinstall=(f"{name}=={version}" if version else name,), torch_build=build)

    def removing(self, name: str) -> list[Change]:
        """The last resort, for a package that is already broken and that no LLM library requires."""
        needed = name in ("torch", "transformers") or name in self.survey.bounds
        return [] if needed else [Change(uninstall=(name,))]

    def finding(
        self,
        summary: str | None = None,
        fix: str | None = None,
        commands: Sequence[str] = (),
        code: Sequence[str] = (),
        culprits: Iterable[str | None] = (),
        confirmed: bool | None = None,  # False: the machine contradicts the log
        problem: str | None = None,  # where the cause is a neighbouring problem
        *,
        changes: Sequence[Change] = (),
        severity: Severity = "error",
        evidence: str = "",
        locations: Iterable[Location] = (),
    ) -> Finding:
        """The name, summary and fix that are left out become the problem's own.

        Give `changes`, and the commands are those of the first. Give `commands` that this class made, and the
        change is theirs.
        """
        changes = [self._capped(change) for change in changes]
        if changes and not commands:
            pinned = self._pins_moved_by(changes[0])
            if pinned and (kept := next((one for one in changes if not self._pins_moved_by(one)), None)):
                changes = [kept, *changes]
                instead = f"install {' and '.join(kept.install)}" if kept.install else "do this"
                fix = f"Your project pins {' and '.join(pinned)}. To keep that, {instead}."
            commands = self.commands_for(changes[0])
        made = [line.change for line in commands if isinstance(line, Command)]
        if made and len(made) == len(commands) and not changes:
            changes = [reduce(Change.joined, made)]
        locked = self.environment and self.environment.externally_managed
        if locked and any(change.install or change.reinstall or change.uninstall for change in made):
            fix = "The system lets no installer change this Python. Make an environment of your own:"
            commands = ["llmdoctor install"]
        return Finding(
            problem or "",
            severity,
            summary or "",
            Remedy(fix or "", tuple(map(str, commands)), tuple(code)),
            evidence=evidence.strip(),
            culprits=tuple(dict.fromkeys(filter(None, culprits))),
            locations=tuple(locations),
            changes=tuple(dict.fromkeys(changes)),
            confirmed=confirmed,
        )

    def _pins_moved_by(self, change: Change) -> list[str]:
        project = self.evidence.project
        asked = [*self.evidence.requirements, *(project.declared.requirements.packages if project else ())]
        pins = {one.name: one.pinned for one in asked if one.pinned}
        moved = [name for name in change.uninstall if name in pins]
        for line in change.install:
            specifier = line[len(name := name_of(line)) :]
            if name in pins and (change.upgrade or not satisfies(pins[name], specifier)):
                moved.append(name)
        return list(dict.fromkeys(moved))

    def _capped(self, change: Change) -> Change:
        """An upgrade of one package stops short of what the LLM libraries here refuse, where it can."""
        wanted = (
            re.fullmatch(r"([\w.-]+)(>=?[\d.]+)", change.install[0]) if len(change.install) == 1 else None
        )
        upper = self._tightest(wanted[1])[1] if wanted else []
        if wanted and upper and number(wanted[2]) < number(upper[0]):
            return replace(change, install=(f"{wanted[0]},{upper[0]}",))
        return change

    def commands_for(self, change: Change) -> list[str]:
        change = self._capped(change)
        lines = commands_for(change, self.target, self.environment, self.supply)
        return [Command.making(change, line) for line in lines]

    def command(self, *words: object) -> str:
        return shell.command(words, self.target)

    def set(self, name: str, value: str) -> str:
        return self.commands_for(Change(variables=((name, value),)))[0]

    def unset(self, name: str) -> str:
        return self.commands_for(Change(variables=((name, None),)))[0]

    def install(self, *words: str) -> str:
        """Requirements, after any options that pip and uv share. `fix` can follow only --upgrade."""
        line = install_command(words, self.target, self.environment)
        options = [word for word in words if word.startswith("-")]
        if not all(option.startswith("--upgrade") for option in options):
            return line
        wanted = tuple(word for word in words if word not in options)
        return Command.making(Change(install=wanted, upgrade=bool(options)), line)

    def reinstall(self, package: str) -> str:
        return self.commands_for(self.reinstalling(package))[0]

    def uninstall(self, *names: str) -> str:
        return Command.making(
            Change(uninstall=names), uninstall_command(names, self.target, self.environment)
        )

    def doctor(self, verb: str, *words: str) -> str:
        """A command of ours, about the environment that failed."""
        here = self.environment and not self.environment.described
        return self.command("llmdoctor", verb, *words, *(["--python", self.python] if here else []))


class EnvironmentCase(Case):
    """For checks of an environment, whose machine is then known too."""

    host: Host
    environment: Environment

    def weighed(self, finding: Finding, *, fatal: bool) -> Finding:
        """An error if it stops an inference, else a warning; with what the trace of the imports showed."""
        evidence = f"{finding.evidence}\n{self.outcome(fatal)}".strip()
        return replace(finding, severity="error" if fatal else "warning", evidence=evidence)

    def outcome(self, fatal: bool) -> str:
        """What the trace of an inference's imports showed, as evidence."""
        if fatal:
            return self.traceback(self.survey.failure) if self.survey.failure else ""
        return (
            _NOT_REACHED if self.survey.traced and not (self.survey.failure or self.survey.thorough) else ""
        )

    def traceback(self, failure: ImportFailure) -> str:
        """The first step, the last in each package on the way, and how it ends."""
        steps = failure.steps
        last = [a for a, b in zip(steps, [*steps[1:], None], strict=False) if not b or a.package != b.package]
        lines = [
            f"{self.short(step.file)}:{step.line}"
            for step in dict.fromkeys([*steps[:1], *last[-_STEPS_SHOWN:]])
        ]
        return f"{' -> '.join(lines)}\n{failure.message}".strip()

    def why_unloadable(self, fault: LoadFault) -> str:
        return f"{self.short(fault.file)} {fault.reason}"

    def short(self, path: str) -> str:
        startup = self.environment.startup
        for folder in sorted((*startup.sites, *startup.stdlib), key=len, reverse=True):
            if path.startswith(folder + os.sep):
                return path[len(folder) + 1 :]
        return path
