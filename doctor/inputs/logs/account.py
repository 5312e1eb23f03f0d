"""What people write above the output that they paste: the versions and the system that they have."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import islice, takewhile
from typing import NamedTuple

from doctor.facts.host import System
from doctor.facts.known_packages import distribution_meant

_MOST_LINES, _LONGEST_LINE = 40, 2000
_OUTPUT = r"Traceback|^\s*File |Error\b|ERROR|Warning\b|WARN|INFO|^\s*[\[({]|^\d{4}[-/]\d\d|^time="
# Such a clause tells of what worked, or of what somebody wants.
_NOT_AT_HAND = (
    r"(?<!not )(?<!longer )\bwork(s|ed)\b|\bfine\b|requir(?!ements)|\bneed|\bwant|\basks?\b|\bshould"
    r"|\bbefore\b|\buntil\b|\bthan\b|\b(or|and) (later|newer|above|higher|earlier|older)|\binstall\b|support"
    r"|\btried\b|\bonly\b|available|recommend|\bdowngrad|\bback to\b|\bdeprecat|\bremoved\b"
)
_VERSION = (
    r"([a-z][\w-]{1,40})(?: version| to| is|:)?(?: |==?|@)v?(\d+(?:\.\d+)+)(?![.\w]*(?: to \d|\.x|[b+]))"
)
_SYSTEMS: dict[System, str] = {
    "windows": r"\b(on|under) windows\b|\bwindows 1[01]\b",
    "macos": r"\b(on|under) (an? |my )?(\w+ )?mac(os)?\b|macbook|\bmac (studio|mini)|macos \d|apple silicon"
    r"|\bm[1-5] (pro|max|ultra|mac)|\bon (an|my) m[1-5]\b",
    "linux": r"\b(on|under) linux\b|ubuntu|debian|fedora|centos|\bwsl|\bcolab\b|docker|container",
}
_CARD = (
    r"\b(?:(?:nvidia|geforce|amd|radeon|tesla) ){0,3}"
    r"(?:(?:[rg]tx|rx) ?a?\d{3,4}|[ahlptv]\d{2,3}|[1-5]0[6-9]0|\d{4}(?= ?xt))"
    r"(?: ?(?:ti|xtx?|super))?s?\b(?: (?:card|gpu)s?\b)?"
)
_ALSO_PROGRAMS = ("ollama", "gpt4all", "openai-whisper")  # whose version is not their Python package's


class Account(NamedTuple):
    words: str  # in lower case
    versions: dict[str, str]
    system: System | None

    @property
    def plain_sentences(self) -> list[str]:
        """Without asides. Any card is "gpu", and a version or a model's name is one word."""
        plain = re.sub(_CARD, "gpu", re.sub(r" \([^()]{0,200}\)|[,'\u2019\"]", "", self.words))
        plain = re.sub(r"(?<=\w)[-./:](?=\w)", "", plain)
        return re.split(r"[.?](?: |$)|\n", plain)[:_MOST_LINES]


def read_account(lines: Iterable[str]) -> Account:
    """A package that is given two versions has none, and so with the system."""
    written = takewhile(lambda line: not re.search(_OUTPUT, line), islice(lines, _MOST_LINES))
    words = "\n".join(line[:_LONGEST_LINE] for line in written).lower().replace("`", "")
    clauses = re.split(r"[.;] |\n|\b(?:but|while|where|though|then)\b", words)
    at_hand = "\n".join(clause for clause in clauses if not re.search(_NOT_AT_HAND, clause))
    stated: dict[str, set[str]] = {}
    for word, version in re.findall(_VERSION, at_hand):
        if (name := distribution_meant(word)) and name not in _ALSO_PROGRAMS:
            stated.setdefault(name, set()).add(version)
    systems = [system for system, signs in _SYSTEMS.items() if re.search(signs, at_hand)]
    versions = {name: seen.pop() for name, seen in stated.items() if len(seen) == 1}
    return Account(words, versions, systems[0] if len(systems) == 1 else None)
