"""What to try where no cause is known. Which program failed, and where, says more than its message does."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from doctor.data import load
from doctor.facts.evidence import Evidence
from doctor.facts.failure import Frame
from doctor.facts.finding import Finding, Remedy
from doctor.facts.known_packages import distribution_meant, is_known, needs_torch
from doctor.problems.case import Case, Clue
from doctor.problems.failure import last_failure, read_log
from doctor.problems.name_history import MODELS_CODE, package_of

if TYPE_CHECKING:
    from doctor.data import SymptomsStepsRow

_LONGEST_REPORT = 20_000  # characters; beyond them it is a program's output, not somebody's words
_MOST_FIRST_STEPS = 4
# What code raises when it meets other code than it was written for. Bad input raises other errors.
_AT_ODDS = ("AttributeError", "ImportError", "KeyError", "ModuleNotFoundError", "NameError", "TypeError")
_ADVISES = (
    r"(?:^|[.!:;,] )((?:[Pp]lease|Try|Consider|Make sure|[Uu]se|Set|Pass(?! argument)"
    r"|You (?:must|should|need to|have to)) .{10,250}?)(?:\.(?: |$)|$)"
)
# A program that is named only for comparison.
_NOT_IN_USE = (
    r"\b(?:without|than (?:in|with|under)|(?:fine|normally|correctly|works) (?:in|with|under)|while) "
    r"(?:vllm|ollama|lm studio|llama\.cpp|mlx.lm)\b"
)
_RENEWS = r"(?i)go back|downgrade"
# In somebody else's program these are often its own faults, which come and go with its releases.
_OFTEN_MENDED = (
    "corrupt-download",
    "cpu-instruction-missing",
    "dtype-unsupported-on-device",
    "gpu-arch-too-new",
    "gpu-too-old-for-feature",
    "gpus-cannot-communicate",
    "llama-cpp-build",
    "no-wheel-for-platform",
    "not-environment",
    "remote-code-required",
    "rocm-permissions",
    "rocm-unsupported-gpu",
    "system-library-too-old",
    "windows-dll",
    "wrong-format-for-runtime",
)
_UPDATED = (
    r"(?:since|after|once) (?:an? |the )?([\w.-]+) (?:was |is |got )?(?:updat|upgrad)",
    r"(?:updat|upgrad|mov)(?:ed|ing) (?:to (?:the )?(?:latest |newest )?)?([\w.-]+)",
    r"\bsince (?:about )?([\w.-]+) v?\d",
    r"\b(?:with|on|from) ([\w.-]+) v?[\d.]+ (?:on\b|(?:or|and) (?:later|newer|above))",
    r"\ba (?:new|newer|recent) ([\w.-]+) (?:version|release)",
)
# Advice that cures nothing, and what a stranger's log must not get us to repeat: an address or an install.
_NOT_REPEATED = (
    r"(?i)report|issue|contact|debug|\b(?:see|refer|logs?|again|wait|visit)\b"
    r"|://|install|sudo|curl|wget|\brm "
)


def first_steps(evidence: Evidence) -> list[str]:
    """Guesses, the likeliest cure first. [] where the text shows no trouble, or nothing to act on."""
    trouble = Trouble(Case(evidence, Clue(read_log(evidence.log or ""), 0, {})))
    if not (trouble.failure or trouble.subjects & {"failure", "program", "library"}):
        return []
    return trouble.steps(load("symptoms")["unexplained"], _MOST_FIRST_STEPS)


def with_renewal(finding: Finding, case: Case, *, is_general: bool) -> Finding:
    """A resemblance may mislead, an update may have brought the cause, and an app has its own faults."""
    remedy, quoted = finding.remedy, finding.evidence.lower().replace("`", "")
    own_words = case.log.account.words.replace(quoted, "").strip()
    is_loose = is_general and finding.severity == "info"
    if not (is_loose or own_words):
        return finding
    trouble = Trouble(case)
    if any(" pip install " in command for command in remedy.commands) and trouble.is_inside_app:
        summary = f"pip does not reach the libraries that {trouble.program} brings. {trouble.renewal}"
        return replace(finding, remedy=Remedy(summary), changes=())
    if re.search(_RENEWS, remedy.summary) or (finding.changes and not is_loose) or not trouble.about:
        return finding
    is_its_own = is_general and trouble.about & {"program", "library"} and finding.problem in _OFTEN_MENDED
    came_with_one = re.search(trouble.table["shows"]["regression"], own_words)
    if not (is_loose or came_with_one or (is_its_own and not finding.confirmed)):
        return finding
    summary = f"{remedy.summary.rstrip(':.')}. If that does not help: {trouble.renewal}"
    return replace(finding, remedy=replace(remedy, summary=summary))


class Trouble:
    """What a text is about, in the terms by which matrices/symptoms.json chooses its steps."""

    def __init__(self, case: Case) -> None:
        self.case, self.table, self.failure = case, load("symptoms"), last_failure(case.log)
        # Libraries warn of slowness and of wrong results all the time, to people who have neither.
        said = "\n".join(line for line in case.log.folded if not re.search("Warning:|^WARNING", line[:300]))
        self.said = said[: _LONGEST_REPORT // 2] + said[_LONGEST_REPORT // 2 :][-_LONGEST_REPORT // 2 :]
        self.text = self.said.lower()

    def steps(self, rows: Sequence[SymptomsStepsRow], most: int) -> list[str]:
        steps = list(dict.fromkeys(self._worded([*self.table["first"], *rows], renewal=self.renewal)))
        # Particular guesses must not crowd out the commonest cure.
        return [*steps[: most - 1], self.renewal] if self.renewal in steps[most:] else steps[:most]

    @cached_property
    def renewal(self) -> str:
        """Another release of what is most likely at fault."""
        return self._worded(self.table["renewing"])[0]

    def _worded(self, rows: Sequence[SymptomsStepsRow], **more: str) -> list[str]:
        library, caller = [*self._libraries, None, None][:2]
        words = {"program": self.program, "library": library, "caller": caller, "upgrade": self._upgrade}
        words |= {"advice": self._advice, "updated": self._updated, **more}
        chosen = (
            row["do"]
            for row in rows
            if self.subjects >= set(row.get("for", "").split())
            and not self.subjects & set(row.get("not", "").split())
        )
        return [step.format(**words, programs=" and ".join(self._programs[:2])) for step in chosen]

    @cached_property
    def about(self) -> set[str]:
        """Empty where the text has nothing to do with running a model."""
        named = {"program": self.program, "library": self._libraries}
        return {*self._matching("about"), *(name for name, found in named.items() if found)}

    @cached_property
    def subjects(self) -> set[str]:
        host, failure = self.case.host, self.failure
        flags = host.cpu_flags if host else None
        facts = {
            "advice": self._advice,
            "updated": self._updated,
            "container": host and host.container,
            "no-avx2": host and host.arch == "x86_64" and flags is not None and "avx2" not in flags,
            "unknown-cpu": flags is None,
            "caller": self._modules and self._libraries[1:],
            "model-code": MODELS_CODE in self._modules,
            "by-transformers": self._libraries[:1] == ["transformers"],
            "program-first": self._program_leads,
            "library-too": self._program_leads and {*self._libraries[:1]} - {"transformers", self._updated},
            "binary": self.program in self.table["binaries"],
            "outgrown": self._is_outgrown,
            "lacks-a-name": failure and failure.missing and failure.missing.kind != "attribute",
            "undefined": failure and failure.exception == "NameError" and not failure.packages,
            "project": len({frame.path for frame in self._frames if frame.is_users}) > 1,
        }
        machine = [self.case.system or "", *(gpu.vendor for gpu in (host.gpus if host else ()))]
        return {*self.about, *self._matching("shows"), *machine, *(name for name in facts if facts[name])}

    @cached_property
    def _advice(self) -> str | None:
        """Many errors say what to do, and people do not read that far."""
        said = re.findall(_ADVISES, self.failure.message[:2000]) if self.failure else []
        return next((f"{each}." for each in said if not re.search(_NOT_REPEATED, each)), None)

    @cached_property
    def _updated(self) -> str | None:
        """The package whose update the user blames. It is often not the one that fails."""
        words = (word.rstrip(".") for sign in _UPDATED for word in re.findall(sign, self.text))
        return next(filter(None, map(self._library_meant, words)), None)

    def _library_meant(self, word: str) -> str | None:
        """Other packages have names that are ordinary words, and awq is more often the method."""
        if word in ("awq", "gptq"):
            return None
        name = self.table["spelt"].get(word) or distribution_meant(word)
        return name if name and (needs_torch(name) or name in self.table["libraries"]) else None

    @property
    def _is_outgrown(self) -> bool:
        """A newer release broke it. Code that builds on transformers is more often behind it than ahead."""
        failure = self.failure
        if re.search(self.table["shows"]["regression"], self.case.log.account.words):
            return True
        if self._updated or any(".dev" in (self.case.installed(name) or "") for name in self._libraries[:1]):
            return True
        if failure and failure.missing and "._" in failure.missing.owner.replace("__init__", ""):
            return True  # a library calls somebody's subclass in a new way
        return bool(failure and failure.exception in _AT_ODDS and self._libraries[:1] == ["transformers"])

    def _matching(self, signs: Literal["about", "shows"]) -> list[str]:
        return [name for name, sign in self.table[signs].items() if re.search(sign, self._in_use)]

    @cached_property
    def _in_use(self) -> str:
        return re.sub(_NOT_IN_USE, "", self.text)

    @cached_property
    def _programs(self) -> list[str]:
        """People name what they run before what it runs on."""
        seen = {name: re.search(sign, self._in_use) for name, sign in self.table["programs"].items()}
        return [name for _, name in sorted((found.start(), name) for name, found in seen.items() if found)]

    @property
    def program(self) -> str | None:
        return next(iter(self._programs), None)

    @property
    def is_inside_app(self) -> bool:
        """An app fails to load a model, and the text shows no Python of the user's beside it."""
        shows_python = self._frames or self._libraries or re.search(r"python|\bpip\b|\.py\b", self.text)
        return self.subjects >= {"app", "binary", "loading"} and not shows_python

    @cached_property
    def _program_leads(self) -> bool:
        if not (self.program and (named := re.search(self.table["programs"][self.program], self.text))):
            return False
        before = self.text[: named.start()].replace("_", "-")
        return not any(library in before for library in self._libraries[:1])

    @cached_property
    def _frames(self) -> list[Frame]:
        if self.failure:
            return [frame for each in self.failure.chain for frame in each.frames]
        return self.case.log.frames_above(len(self.case.log.lines))  # a paste may lack the last line

    @property
    def _modules(self) -> list[str]:
        return [frame.package for frame in self._frames if frame.package]

    @cached_property
    def _libraries(self) -> list[str]:
        """Those of the traceback, the innermost first, or else those that the text names."""
        found = [
            package_of(one) for one in self._modules if one not in (MODELS_CODE, *self.table["carriers"])
        ]
        if not found:
            text = re.sub(_NOT_IN_USE, "", "\n".join(self.case.log.lines)[:_LONGEST_REPORT].lower())
            for program in self._programs:  # Langchain-Chatchat is not langchain
                text = re.sub(rf"(?<!\S)\S*(?:{self.table['programs'][program]})", "", text)
            text = re.sub(r"(?<![\w/])unsloth/", "", text)  # also the owner of many models
            if {*self._programs} & {*self.table["binaries"]}:  # which bring their own
                text = re.sub(r"\bmlx\S*|unsloth(?! studio)", "", text)
            text = re.sub(r"\b(faster|sentence) (?=whisper|transformers)", r"\1-", text)
            words = Counter(re.findall(r"[a-z][\w-]{2,40}", text))
            del words["whisper"]  # the model, which many programs run
            named = (self._library_meant(word) for word, _ in words.most_common())
            found = list(filter(None, named))
        return [name for name in dict.fromkeys(found) if name not in self.table["carriers"]]

    @cached_property
    def _upgrade(self) -> str:
        """A folder's name need not be its package's, so only a known or installed one gets a command."""
        known = (name for name in self._libraries[:1] if is_known(name) or self.case.installed(name))
        return "".join(f": `{self.case.commands_for(self.case.upgrading(name))[0]}`" for name in known)
