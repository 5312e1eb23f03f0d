"""A clean log, and the questions that problems ask of it."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from doctor.facts.failure import Frame
from doctor.facts.host import System
from doctor.inputs.logs.account import Account, read_account
from doctor.problems.phrases import anchors_of, fold, pattern

_REACH = 600  # characters on each side of an anchor that a match may span
_MOST_PLACES = 60  # of one anchor, from each end of the log
_MOST_TRACEBACK_LINES = 400
# Python's own frames, and those of IPython and pytest.
_FRAME = (
    r"(?:File (.{1,300}?), line (\d{1,9})|^(?:File )?(\S{1,300}\.py)(?::(\d{1,9})(?:, in |: in |$)| in ))"
)
_EXCEPTION = r"(?:E )?(?:\w{1,40}\.){0,6}(\w{0,60}(?:Error|Exception))(?::|$)"
_RAISED = r"^raise \w{1,60}Error\(|\] ?\w{1,60}Error: "
_SYSTEM_SIGNS: dict[System, str] = {
    "windows": r"(?<![\w/])[a-z]:/(?!actions-runner|/)\w|\[winerror |win_amd64\.(?:whl|pyd)"
    r"|\w\.dll\b|visual c\+\+",
    "macos": r"(?<![\w:./])/(?:users/(?!runner/)\w|opt/homebrew/|library/frameworks/)|\.dylib\b|-darwin\.so",
    "linux": r"(?<![\w:./])/(?:home|root)/[\w.]|/dist-packages/|-linux-gnu\b|\.so\.\d",
}


class Place(NamedTuple):
    first: int  # line numbers, from 0
    last: int
    column: int  # in the folded line
    facts: dict[str, str]


class Log:
    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        self.folded = [fold(line) for line in self.lines]
        self._text = "\n".join(["", *self.folded, ""])
        self._lower = self._text.lower()
        self._flat = self._lower.replace("\n", " ")
        self._starts = list(accumulate((len(line) + 1 for line in self.folded), initial=1))
        self._places: dict[str, list[Place]] = {}
        self._frames: dict[int, list[Frame]] = {}

    def places(self, phrase: str) -> list[Place]:
        if phrase not in self._places:
            self._places[phrase] = list(self._search(phrase))
        return self._places[phrase]

    def has(self, *phrases: str) -> bool:
        return any(self.places(phrase) for phrase in phrases)

    def fact(self, name: str, *phrases: str) -> str | None:
        """The fact `name`, from the first of the phrases that the log has."""
        return next((place.facts.get(name) for phrase in phrases for place in self.places(phrase)), None)

    def exception_at(self, number: int) -> str | None:
        """The class of the exception that this line reports."""
        line = self.folded[number]
        match = re.match(_EXCEPTION, line) if "Error" in line or "Exception" in line else None
        if match and match[1] != "Error":
            return match[1]
        # A class may have any name, as bs4.FeatureNotFound has. Then its place right below a frame tells.
        named = re.match(r"(?:\w{1,40}\.){1,6}([A-Z]\w{0,60})(?::|$)", self.lines[number][:400])
        above = self.lines[max(number - 3, 0) : number]
        return named[1] if named and any(each.startswith('  File "') for each in above) else None

    def frames_above(self, number: int) -> list[Frame]:
        """The frames of the traceback that ends at this line, the innermost first."""
        if number not in self._frames:
            self._frames[number] = frames = []
            for above in range(number - 1, max(number - _MOST_TRACEBACK_LINES, -1), -1):
                line = self.folded[above]
                if ("File " in line or ".py" in line) and (match := re.search(_FRAME, line)):
                    function = re.search(r"\bin ([\w<>]+)$", line[-100:])
                    at = int(match[2] or match[4] or 0)
                    frames.append(Frame(match[1] or match[3], function[1] if function else "", at))
                if "most recent call last" in line or (frames and self.exception_at(above)):
                    break
        return self._frames[number]

    @cached_property
    def last_exception(self) -> int:
        """Its line, or -1. Output that was pasted or interleaved can put it after other text."""
        numbers = reversed(range(len(self.folded)))
        return next(
            (n for n in numbers if self.exception_at(n) or re.search(_RAISED, self.folded[n][:300])), -1
        )

    @cached_property
    def system(self) -> System | None:
        """The system that printed the log, where its paths show just one."""
        shown = [system for system, signs in _SYSTEM_SIGNS.items() if re.search(signs, self._flat)]
        return shown[0] if len(shown) == 1 else None

    @cached_property
    def account(self) -> Account:
        return read_account(self.lines)

    @cached_property
    def python(self) -> str | None:
        match = re.search(r"(?:/python|cpython-|-cp)3\.?(\d{1,2})t?[/-]", self._flat)
        return f"3.{match[1]}" if match else None

    def _search(self, phrase: str) -> Iterator[Place]:
        present = [anchor for anchor in anchors_of(phrase) if anchor in self._flat]
        for position in sorted(at for anchor in present for at in self._positions(anchor)):
            for match in pattern(phrase).finditer(self._lower, max(position - _REACH, 0), position + _REACH):
                if match.start() <= position < match.end():
                    yield self._place(match)
                if match.end() > position:
                    break

    def _place(self, match: re.Match[str]) -> Place:
        first, last = (max(bisect_right(self._starts, at) - 1, 0) for at in (match.start(), match.end() - 1))
        facts = {name: self._text[slice(*match.span(name))].rstrip(".,:;") for name in match.groupdict()}
        return Place(first, last, match.start() - self._starts[first], facts)

    def _positions(self, literal: str) -> list[int]:
        found: list[int] = []
        position = -1
        while len(found) < _MOST_PLACES and (position := self._flat.find(literal, position + 1)) >= 0:
            found.append(position)
        if position < 0:
            return found
        start, position = position + 1, len(self._flat)
        while len(found) < 2 * _MOST_PLACES and (position := self._flat.rfind(literal, start, position)) >= 0:
            found.append(position)
        return found
