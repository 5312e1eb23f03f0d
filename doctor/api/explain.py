"""`explain`: from an error, a log or a failing command to its root cause and a remedy."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

from doctor.api.explain_report import Command, ExplainReport, page_of, report_on
from doctor.errors import UsageError
from doctor.facts.environment import Environment
from doctor.facts.evidence import Evidence, Supply
from doctor.facts.failure import Failure
from doctor.facts.finding import Finding
from doctor.facts.host import Host
from doctor.facts.requirements import Requirement
from doctor.inputs.logs.reading import (
    file_named,
    python_of,
    read_file,
    read_stream,
    read_text,
    refuse_script,
    refuse_slips,
)
from doctor.problems.catalogue import PROBLEMS, anchors
from doctor.problems.diagnosis import detect, diagnose
from doctor.problems.failure import last_failure, read_log
from doctor.problems.log_diagnosis import causes
from doctor.problems.origin import other_environment, other_machine, other_versions, runs_in


def explain(
    log: str | Path | BaseException | BinaryIO | None = None,
    *,
    command: Sequence[str | Path] | None = None,
    python: str | Path | None = None,
    host: str | Path | None = None,
    text_only: bool = False,
    output_to_stderr: bool = False,
) -> ExplainReport:
    """Names the cause of an error.

    `log` is its text, a file, a binary stream, an exception, or the name of a problem, whose page is wanted.
    Or give a `command` to run: its output passes through, all to standard error with `output_to_stderr`.
    """
    if (log is None) == (command is None):
        raise UsageError("give either an error (its text, a file or a pipe) or, after --, a command to run")
    if text_only and (python or host):
        raise UsageError("--text-only looks at no machine, so it cannot go with --python or --host")
    if command is not None:
        words = tuple(map(str, command))
        if not words:
            raise UsageError("give a command after --, as in: llmdoctor explain -- python app.py")
        return _explain_command(words, _Machine(python, host, text_only, words[0]), output_to_stderr)
    if isinstance(log, str) and (problem := PROBLEMS.get(log.strip().lower())) and not Path(log).is_file():
        return page_of(problem)
    assert log is not None
    machine = _Machine(python, host, text_only)
    text = _text_of(log)
    findings, evidence = machine.judge(machine.take_paste(text))
    if not findings and text == log and not machine.pasted:
        refuse_slips(text, PROBLEMS)
    return report_on(findings, evidence, machine.place)


class _Machine:
    """What a log is compared with. Wrong options are refused at once; probes wait until they are needed."""

    def __init__(
        self, python: str | Path | None, host_file: str | Path | None, text_only: bool, program: str = ""
    ) -> None:
        self.python: Path | None = None
        self.host: Host | None = None
        self.environment: Environment | None = None
        self.pasted = False
        self._named_python, self._is_here = bool(python), not (text_only or host_file)
        if host_file:
            from doctor.inputs.host_file import read_description

            self.host, self.environment, _ = read_description(Path(host_file))
        if python or self._is_here:
            from doctor.probe.environment import locate

            self.python = locate(python or (python_of(program) if program else None))

    @property
    def place(self) -> str:
        return (
            "here" if self._is_here else "in the pasted report" if self.pasted else "on the described machine"
        )

    def take_paste(self, text: str) -> str:
        """A report in the text takes this machine's place, unless an option names one. Returns the rest."""
        # A report has several lines with versions, and a traceback has none outside its frames.
        if self.host or len(re.findall(r"(?m)^(?! *File |.*Error: ).{0,200}\d\.\d", text)) < 2:
            return text
        from doctor.inputs.pastes import read_paste

        if not (paste := read_paste(text)):
            return text
        if paste.shows_machine or not (self._named_python or self._ran_here(paste.rest)):
            self.pasted, self._is_here = True, False
            self.host = paste.host if paste.shows_machine else None
            if not self._named_python:
                self.python, self.environment = None, paste.environment
        return paste.rest

    def read(self) -> Host | None:
        if not self.python:
            return self.host
        from doctor.probe.environment import read_environment
        from doctor.probe.host import start_probing, with_python

        probing = None if self.host else start_probing(quick=False)
        if not self.environment or self.environment.described:
            self.environment = read_environment(self.python)
        if probing:
            self.host = with_python(probing(), self.environment)
        return self.host

    def judge(self, text: str) -> tuple[list[Finding], Evidence]:
        """The environment's files and the project's are read only where they may change the answer."""
        host, log = self.read(), read_log(text)
        evidence = Evidence(host, self.environment, log=text, required=self._named_python)
        elsewhere = other_environment(log, self.environment) or other_versions(log, self.environment)
        if not (host and self.python and self.environment) or elsewhere or other_machine(log, host):
            return diagnose(evidence), evidence
        evidence = evidence._replace(supply=cache(partial(_supply, host)))
        findings, _ = causes(evidence)
        if any(found.changes for found in findings) and (pins := _pins_here()):
            findings, _ = causes(evidence := evidence._replace(requirements=pins))
        if findings and _is_settled(findings[0], last_failure(log), self.environment):
            return diagnose(evidence), evidence  # by the machine and the versions, as `check` would
        from doctor.api.inspection import survey_of

        evidence = evidence._replace(survey=survey_of(self.environment))
        return diagnose(evidence), evidence

    def _ran_here(self, text: str) -> bool:
        return bool(self.python and runs_in(read_log(text), self.python))


def _is_settled(cause: Finding, failure: Failure | None, environment: Environment) -> bool:
    """No check of the environment could name a deeper cause, or a better remedy."""
    if cause.severity != "error":
        return False
    frames = (frame for each in (failure.chain if failure else ()) for frame in each.frames)
    if any(frame.package and frame.function == "<module>" for frame in frames):
        return False
    by_versions = cause.confirmed or any(map(environment.lacks, cause.culprits[:1]))
    if by_versions and failure and any(each.missing for each in failure.chain):
        return cause.problem != "package-missing"
    checked = [problem for problem in PROBLEMS.values() if problem.checks]
    deeper = not cause.confirmed and any(cause.problem in problem.leads_to for problem in checked)
    return not (deeper or PROBLEMS[cause.problem] in checked)


def _supply(host: Host) -> Supply:
    from doctor.api.inspection import supply_for

    return supply_for(host)()


def _pins_here() -> tuple[Requirement, ...]:
    """What the project in the working folder asks for."""
    if not any(
        any(Path().glob(name)) for name in ("requirements*", "pyproject.toml", "environment*", "Pipfile")
    ):
        return ()  # the readers take long to load
    from doctor.inputs.project.formats import read_declared
    from doctor.inputs.project.reader import dependency_files

    listed = (read_declared(file).requirements.packages for file in dependency_files(Path()))
    return next(filter(None, listed), ())


def _text_of(log: str | Path | BaseException | BinaryIO) -> str:
    if isinstance(log, BaseException):
        import traceback

        return read_text("".join(traceback.format_exception(log)), anchors())
    path = log if isinstance(log, Path) else file_named(log) if isinstance(log, str) and log else None
    if path:
        text = read_file(path, anchors())
        refuse_script(path, text)
    elif isinstance(log, str | Path):
        text = read_text(str(log), anchors())
    else:
        text = read_stream(log, "the input", anchors())
    if not text.strip():
        raise UsageError(f"{path or 'the input'} is empty. Errors go to standard error: catch them with 2>&1")
    return text


def _explain_command(words: tuple[str, ...], machine: _Machine, output_to_stderr: bool) -> ExplainReport:
    from doctor.inputs.logs.running import run_command
    from doctor.problems.ending import Memory, count_oom_kills, judge_ending, peak_of_children, with_ending
    from doctor.report.sharing import public_arguments

    kills_before, peak_before = count_oom_kills(), peak_of_children()
    run = run_command(words, all_to_stderr=output_to_stderr, phrases=anchors())
    if run.code == 0:
        ran = Command(public_arguments(words), 0, "")
        return ExplainReport(verdict="ok", headline="The command succeeded.", command=ran)
    kills, peak = count_oom_kills(), peak_of_children()
    host = machine.read()
    memory = Memory(
        oom_kills=None if kills is None or kills_before is None else kills - kills_before,
        peak_bytes=peak if peak != peak_before else None,  # else it is an earlier child's
        ram_gb=host.ram_gb if host and machine.place == "here" else None,
    )
    ending = judge_ending(run.code, memory)
    ran = Command(public_arguments(words), ending.code, ending.sentence)
    if ending.was_stopped:
        return ExplainReport(
            verdict="unknown", headline=f"{ending.sentence} It was told to stop.", command=ran
        )
    findings, evidence = machine.judge(f"{run.output}\n{ending.line}")
    findings = with_ending(findings, ending)
    if ending.death == "SIGBUS":
        findings = _damage_where_it_died(evidence) or findings
    return report_on(findings, evidence, machine.place, ran)


def _damage_where_it_died(evidence: Evidence) -> list[Finding]:
    """Loading a library that is cut short ends in SIGBUS, and Python's crash report names the package."""
    return [
        replace(found, confirmed=True)
        for found in detect(evidence)
        if found.problem == "broken-install"
        and any(f"-packages/{name.replace('-', '_')}/" in (evidence.log or "") for name in found.culprits)
    ]
