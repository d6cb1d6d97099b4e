"""Writes a description as a docstring, which no text in it can end."""

import textwrap
from typing import Final

_WIDTH: Final = 90


def docstring(description: str) -> list[str]:
    """Its lines, not indented. A blank description has none."""
    lines = [
        _escaped(part)
        for line in description.strip().expandtabs(4).splitlines()
        for part in _wrapped(line.rstrip())
    ]
    if not lines:
        return []
    if len(lines) == 1 and not lines[0].endswith('"'):
        return [f'"""{lines[0]}"""', ""]
    return [f'"""{lines[0]}', *lines[1:], '"""', ""]


def _wrapped(line: str) -> list[str]:
    if len(line) <= _WIDTH:
        return [line]
    return textwrap.wrap(line, _WIDTH, break_long_words=False, break_on_hyphens=False)


def _escaped(line: str) -> str:
    line = line.replace("\\", "\\\\").replace('"""', r"\"\"\"")
    if line.isprintable():
        return line
    return "".join(it if it.isprintable() else ascii(it)[1:-1] for it in line)
