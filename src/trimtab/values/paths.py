"""The path language of `field=`: `spec.size`, `a.0.b`, `a[].b`, `a[name=x].b`, `a["x.y/z"]`."""

import json
import re
from collections.abc import Sequence
from typing import Any, NoReturn

import msgspec

from trimtab.errors import DeclarationError
from trimtab.values.json import MAX_DEPTH, MISSING, UNKNOWN, scalar_text

FieldSpec = str | Sequence[str | int]
Keys = tuple[str, ...]


class Key(msgspec.Struct, frozen=True):
    """A mapping's key or, if it has an `index` and meets a list, a position."""

    name: str
    index: int | None = None

    def follow(self, value: Any) -> Any:
        if isinstance(value, dict):
            return value.get(self.name, MISSING)
        if isinstance(value, list) and self.index is not None and self.index < len(value):
            return value[self.index]
        return UNKNOWN if value is UNKNOWN else MISSING


class Match(msgspec.Struct, frozen=True):
    """The first item of a list whose fields have these values."""

    fields: tuple[tuple[str, str], ...]

    def follow(self, value: Any) -> Any:
        if not isinstance(value, list):
            return UNKNOWN if value is UNKNOWN else MISSING
        for item in value:
            if isinstance(item, dict) and all(
                scalar_text(item.get(name)) == text for name, text in self.fields
            ):
                return item
        return UNKNOWN if UNKNOWN in value else MISSING


class Each(msgspec.Struct, frozen=True):
    """Every item of a list."""


Step = Key | Match | Each


class Path(msgspec.Struct, frozen=True):
    """A parsed path, with the text that it was written as."""

    text: str
    steps: tuple[Step, ...]
    has_list_brackets: bool = False

    @property
    def anchor(self) -> Keys:
        """The keys before the first bracket: what must be remembered to see a change here."""
        keys = []
        for step in self.steps:
            if not isinstance(step, Key):
                break
            keys.append(step.name)
        return tuple(keys)

    def values(self, document: Any) -> list[Any]:
        """The value here, or with `[]` one for each item. MISSING stands in if there is none."""
        found = [document]
        for step in self.steps:
            if isinstance(step, Each):
                found = [item for value in found for item in _items(value)]
            else:
                found = [step.follow(value) for value in found]
        return found or [MISSING]


def value_at(document: Any, keys: Keys) -> Any:
    """The value at that path, or MISSING if there is none."""
    for key in keys:
        if isinstance(document, dict):
            document = document.get(key, MISSING)
        elif document is not MISSING:
            document = _key(key).follow(document)
    return document


def _items(value: Any) -> list[Any]:
    if value is UNKNOWN:
        return [UNKNOWN]
    return value if isinstance(value, list) else []


def parse_path(spec: FieldSpec) -> Path:
    if isinstance(spec, str):
        path = _Parser(spec).parse()
    elif isinstance(spec, list | tuple) and spec and all(type(key) in (str, int) for key in spec):
        path = Path(".".join(map(str, spec)), tuple(_key(str(key)) for key in spec))
    else:
        raise DeclarationError(
            f"a path is a string like 'spec.size' or a tuple of keys, not {spec!r}"
        )
    if len(path.steps) > MAX_DEPTH:
        raise DeclarationError(f"a path may have at most {MAX_DEPTH} steps")
    return path


def _key(name: str) -> Key:
    return Key(name, int(name) if _INDEX.fullmatch(name) else None)


_INDEX = re.compile(r"[0-9]{1,9}")
_BARE_KEY = re.compile(r"[^.\[\]]+")
_BARE_WORD = re.compile(r"""[^\[\]=,"'\s]+""")
_QUOTED = re.compile(r""" "(?:[^"\\]|\\.)*" | '[^']*' """, re.VERBOSE)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.has_list_brackets = False

    def parse(self) -> Path:
        steps = [self.bracket() if self.text[:2] in ('["', "['") else self.bare_key()]
        while self.at < len(self.text):
            if self.skip("."):
                steps.append(self.bare_key())
            elif self.text[self.at] == "[":
                steps.append(self.bracket())
            else:
                self.fail("expected '.' or '['")
        return Path(self.text, tuple(steps), self.has_list_brackets)

    def bare_key(self) -> Step:
        return _key(self.take(_BARE_KEY) or self.fail("expected a field's name"))

    def bracket(self) -> Step:
        self.skip("[")
        step = self.inside_bracket()
        if not self.skip("]"):
            self.fail("expected ']'")
        return step

    def inside_bracket(self) -> Step:
        if (quoted := self.quoted()) is not None:
            return Key(quoted)
        self.has_list_brackets = True
        if self.text.startswith("]", self.at):
            return Each()
        start = self.at
        word = self.take(_BARE_WORD)
        if word and _INDEX.fullmatch(word) and not self.text.startswith("=", self.at):
            return _key(word)
        if not word or not self.text.startswith("=", self.at):
            self.at = start
            self.fail('expected [], [0], [name=value] or ["a.key"]')
        fields = [(word, self.match_value())]
        while self.skip(","):
            name = self.take(_BARE_WORD) or self.fail("expected a field's name")
            fields.append((name, self.match_value()))
        return Match(tuple(fields))

    def match_value(self) -> str:
        if not self.skip("="):
            self.fail("expected '='")
        if (quoted := self.quoted()) is not None:
            return quoted
        return self.take(_BARE_WORD) or self.fail('expected a value; quote an odd one: [a="b c"]')

    def quoted(self) -> str | None:
        if not self.text.startswith(('"', "'"), self.at):
            return None
        start = self.at
        literal = self.take(_QUOTED) or self.fail("this quote is never closed")
        try:
            return literal[1:-1] if literal[0] == "'" else str(json.loads(literal))
        except ValueError:
            self.at = start
            self.fail("this is not a valid JSON string")

    def skip(self, character: str) -> bool:
        found = self.text.startswith(character, self.at)
        self.at += found
        return found

    def take(self, pattern: re.Pattern[str]) -> str | None:
        match = pattern.match(self.text, self.at)
        if match is None:
            return None
        self.at = match.end()
        return match.group()

    def fail(self, problem: str) -> NoReturn:
        raise DeclarationError(
            f"the path is malformed at character {self.at + 1}: {problem}\n"
            f"    {self.text}\n    {' ' * self.at}^"
        )
