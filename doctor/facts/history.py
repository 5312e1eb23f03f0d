"""Which releases of the common libraries have a module, name or argument: matrices/api_history/.

A set of releases is a number, with one bit for each. Only the library in question is loaded.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache, cached_property
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from doctor.data import load
from doctor.facts.failure import Missing

_ITSELF, _ALL_LISTED = "=", "*"
_ALWAYS = -1  # every bit


class Release(NamedTuple):
    version: str
    date: str
    python: str  # its Requires-Python


class History:
    """Of the last release of each minor series, and of enough others to tell when a public name went."""

    def __init__(self, package: str) -> None:
        self.package = package
        self._table = load(f"api_history/{package}")
        self._settings = load("api_libraries")["libraries"][package]
        self.releases = [Release(*row) for row in self._table["releases"]]
        self.newest = len(self.releases) - 1
        self._places = {release.version: at for at, release in enumerate(self.releases)}
        self._scopes: dict[str, dict[str, int]] = {}

    def names(self, scope: str) -> dict[str, int]:
        if scope not in self._scopes:
            listed = self._table["scopes"].get(scope, {}).items()
            masks = ((self._mask(spans), names.split()) for spans, names in listed)
            self._scopes[scope] = {name: mask for mask, names in masks for name in names}
        return self._scopes[scope]

    def place_of(self, version: str) -> int | None:
        """Of the first release that we know, from this version on. One past the end for a later version."""
        try:
            wanted = Version(Version(version).base_version)
        except InvalidVersion:
            return None
        later = (at for at, release in enumerate(self.releases) if Version(release.version) >= wanted)
        return next(later, len(self.releases))

    def place_on(self, date: str) -> int:
        """Of the newest release on that day."""
        return max((at for at, release in enumerate(self.releases) if release.date <= date), default=0)

    def module(self, name: str) -> int | None:
        """None where it is not recorded."""
        parent, _, last = name.rpartition(".")
        if found := self.names(parent).get(f"{last}/"):
            return found
        if not parent or parent.count(".") < 2:
            return 0
        return self.module(parent)  # it is recorded only where it differs from its parent

    def name(self, module: str, name: str) -> int:
        names = self.names(module)
        return names.get(name, 0) | names.get(f"{name}/", 0)

    def home_of(self, name: str) -> str | None:
        """The module that has this name, or this module's contents, in the newest releases."""
        return self._homes.get(name)

    def replacement(self, missing: Missing) -> str | None:
        table: dict[str, str] = self._settings.get("replaced", {})
        owner = missing.owner.partition(".")[0]
        owners = [owner, *(each for library, each in lineage(self, owner) if library is self)]
        keys = (*(f"{each}.{missing.name}" for each in owners), missing.name, str(missing))
        return next((table[key] for key in keys if key in table), None)

    def bases(self, owner: str) -> dict[str, int]:
        """Each with the releases in which the class may inherit from it."""
        members = self.names(f"class {owner}")
        listed = {base[1:]: mask for base, mask in members.items() if base[0] == "^"}
        starts = _union(mask & -mask for mask in listed.values())
        unrecorded = ~members.get(_ITSELF, 0)
        # A base that takes another's place may have had its members all along, which is not recorded.
        return {
            base: _ALWAYS if starts >> mask.bit_length() & 1 else mask | unrecorded
            for base, mask in listed.items()
        }

    def stand_ins(self, owner: str) -> list[str]:
        """The bases of a class that is not recorded, such as a model's, as its name suggests them."""
        table = self._settings.get("stand_ins", {}).items()
        return next((bases.split() for form, bases in table if re.search(form, owner)), [])

    @cached_property
    def _homes(self) -> dict[str, str]:
        return {name: module for module, names in self._table["homes"].items() for name in names.split()}

    def _mask(self, spans: str) -> int:
        ends = (span.split("-") for span in spans.split())
        return sum(
            (2 << self._places.get(last, self.newest)) - (1 << self._places[first]) for first, last in ends
        )


class Trace(NamedTuple):
    """What one library's history says of something that is missing."""

    history: History
    having: int  # 0: no release has had it
    whole: int  # the releases that have its module or class
    scopes: tuple[tuple[History, str], ...] = ()  # its place, where all the names there are recorded

    @property
    def beside(self) -> tuple[str, ...]:
        """The names that the newest release has in its place."""
        listed = (
            (name, mask >> each.newest)
            for each, scope in self.scopes
            for name, mask in each.names(scope).items()
        )
        return tuple(name.rstrip("/") for name, is_current in listed if is_current and name[0].isalpha())

    def has(self, place: int) -> bool:
        return bool(self.having >> place & 1)

    @property
    def places(self) -> list[int]:
        return [at for at in range(len(self.history.releases)) if self.has(at)]

    @property
    def has_moved(self) -> bool:
        return bool(self.having and self.whole & ~self.having)


@cache
def history_of(package: str) -> History | None:
    return History(package) if package in load("api_libraries")["libraries"] else None


@cache
def libraries_with(key: str) -> tuple[History, ...]:
    """`key` is a class, a function, or a top-level module with a slash after it."""
    listed = load("api_owners")["libraries"].items()
    return tuple(
        filter(None, (history_of(package) for package, names in listed if f" {key} " in f" {names} "))
    )


def top_modules() -> list[str]:
    return [
        name for names in load("api_owners")["libraries"].values() for name in re.findall(r"(\w+)/", names)
    ]


@cache
def traces(missing: Missing) -> tuple[Trace, ...]:
    """One for each library that it may be about: two may have a class of one name."""
    if missing.module:
        found = (_in_module(each, missing) for each in libraries_with(f"{missing.module.split('.')[0]}/"))
    else:
        owner = missing.owner.partition(".")[0]
        libraries = libraries_with(owner) or (libraries_with("transformers/") if _is_models(missing) else ())
        found = (_in_class(each, missing) for each in libraries)
    return tuple(sorted(filter(None, found), key=lambda trace: not trace.having))


def _is_models(missing: Missing) -> bool:
    """By its class's name, or by a name too long to be a coincidence."""
    owner = missing.owner.partition(".")[0]
    return missing.name.count("_") > 2 or bool(
        re.search(r"\w(For[A-Z]\w+|Model|Config|Tokenizer(Fast)?|Backend)$", owner)
    )


def _in_module(history: History, missing: Missing) -> Trace | None:
    module, name = (missing.module, missing.name) if missing.name else missing.module.rpartition(".")[::2]
    whole = history.module(module) if module else None
    if not whole:
        return None
    having = history.name(module, name) if missing.name else history.module(missing.module)
    if having is None or not (having or _ALL_LISTED in history.names(module) or not missing.name):
        return None
    beside = ((history, module),) if _ALL_LISTED in history.names(module) else ()
    return Trace(history, having, whole if missing.name else (2 << history.newest) - 1, beside)


def _in_class(history: History, missing: Missing) -> Trace | None:
    owner, _, method = missing.owner.partition(".")
    scopes: dict[History, dict[str, int]] = {}
    for (library, each), inherited in lineage(history, owner).items():
        if missing.kind == "attribute":
            scope = f"class {each}"
        elif method == "__init__" and each == "PreTrainedModel":  # it is handed what from_pretrained left
            scope = f"{each}.from_pretrained()"
        else:
            scope = f"{each}.{method}()" if method else f"{each}()"
        scopes.setdefault(library, {})[scope] = inherited
    first = None
    for library, listed in scopes.items():
        having, whole = (
            _union(library.names(scope).get(name, 0) & inherited for scope, inherited in listed.items())
            for name in (missing.name, _ITSELF)
        )
        if having:
            return Trace(library, having, whole)
        if whole and method == "__init__":
            first = first or Trace(library, 0, whole)
    beside = tuple((library, scope) for library, listed in scopes.items() for scope in listed)
    return first._replace(scopes=beside) if first and history.names(f"{owner}.__init__()") else None


def lineage(history: History, owner: str) -> dict[tuple[History, str], int]:
    """A class and its bases, also those in other libraries, each with the releases in which it is a base."""
    found, waiting = {(history, owner): _ALWAYS}, [(history, owner)]
    for library, name in waiting:
        bases = library.bases(name)
        if name == owner and library not in libraries_with(name):
            bases = dict.fromkeys(library.stand_ins(name), _ALWAYS)
        for base, mask in bases.items():
            homes = libraries_with(base)
            # Among strangers, a base is followed only where it can be nobody else's.
            home = library if library in homes else homes[0] if len(homes) == 1 else None
            home = home or next((each for each in homes if each.package == "transformers"), None)
            # One library's releases say nothing of another's.
            inherited = found[library, name] & mask if home is library else _ALWAYS
            if home and inherited & ~(before := found.get((home, base), 0)):
                found[home, base] = before | inherited
                waiting.append((home, base))
    return found


def _union(masks: Iterable[int]) -> int:
    found = 0
    for mask in masks:
        found |= mask
    return found
