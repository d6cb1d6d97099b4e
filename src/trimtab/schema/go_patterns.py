"""Tells how far the API server, which is written in Go, reads a regular expression as we do.

A model's pattern is in Rust's syntax or, if it was compiled with `re`, in Python's. Only syntax
that is known to mean the same in Go is let through, so whatever is unusual stays with the model.
"""

import re
from typing import Final

_MOST_REPEATS: Final = 1000

# Of Unicode's properties, only the general categories are surely known to Go.
_CATEGORY: Final = "C[cfos]?|L[lmotu]?|M[cen]?|N[dlo]?|P[cdefios]?|S[ckmo]?|Z[lps]?"
_POSIX: Final = (
    "alnum|alpha|ascii|blank|cntrl|digit|graph|lower|print|punct|space|upper|word|xdigit"
)
# Not `\<` and `\>`, which are the edges of a word in Rust.
_ESCAPE: Final = r"\\(?:[fnrtv]|x[0-9A-Fa-f]{2}|x\{[0-9A-Fa-f]+\}|[ -/:;=?@\[-`{-~])"
_CLASS: Final = rf"\\[dDsSwW]|\\[pP](?:[CLMNPSZ]|\{{(?:{_CATEGORY})\}})"
_MEMBER: Final = rf"(?:{_ESCAPE}|[^\\\[\]])"
# A `]` that comes first is a member. In Go it may also start a range, but not in Rust.
_SET_START: Final = r"\[\^?+(?:\](?!-[^\]])|(?!\]))"
_SET: Final = rf"{_SET_START}(?:{_CLASS}|\[:\^?(?:{_POSIX}):\]|{_MEMBER}(?:-{_MEMBER})?)*+\]"
_FLAGS: Final = r"\(\?(?=[imsU-])[imsU]*(?:-[imsU]+)?"
_NUMBER: Final = "0|[1-9][0-9]*"
_TOKEN: Final = re.compile(
    rf"(?P<flags>{_FLAGS}\))"
    rf"|(?P<open>{_FLAGS}:|\(\?:|\(\?P<[A-Za-z0-9_]+>|\((?!\?))"
    r"|(?P<close>\))"
    rf"|(?P<repeat>(?:[*+?]|\{{(?P<least>{_NUMBER})(?:,(?P<most>{_NUMBER})?)?\}})\??)"
    rf"|(?P<set>{_SET})"
    rf"|(?P<atom>{_ESCAPE}|{_CLASS}|\\[AbBz]|\}}(?!\+)|[^\\\[{{}}(])"
    r"|(?P<unknown>.)",
    re.DOTALL,
)

# Go patterns for the texts on which its verdict may differ from the model's.
_NOT_PLAIN_ASCII: Final = r"[^\t\n\r -~]"
_FINAL_NEWLINE: Final = r"\n$"


def is_go_pattern(pattern: str, *, is_python: bool) -> bool:
    # 0.1.0 overlooked the character after `(?:`, and so left out some that Go has, like
    # `(?:\p{L}+)`. Those stay out, or `--install-crds` would refuse an unchanged model as breaking.
    as_misread = re.sub(r"\(\?:[\\\[]", "(x", pattern)
    return _has_go_syntax(pattern, is_python) and _has_go_syntax(as_misread, is_python)


def _has_go_syntax(pattern: str, is_python: bool) -> bool:
    """Go has no lookarounds, backreferences, stacked or very long repeats, or nested sets."""
    # For each open group, the most repeats of anything in it. Nested counts multiply.
    groups, last, previous = [1], 1, None
    for token in _TOKEN.finditer(pattern):
        kind = token.lastgroup
        if kind == "unknown" or (kind == "set" and not _is_plain_set(token[0], is_python)):
            return False
        if kind == "repeat":
            if previous not in ("atom", "set", "close"):
                return False
            last *= max(1, int(token["least"] or 0), int(token["most"] or 0))
        elif kind == "close" and len(groups) > 1:
            last = groups.pop()
        else:
            last = 1
        if kind == "open":
            groups.append(1)
        groups[-1], previous = max(groups[-1], last), kind
    return max(groups) <= _MOST_REPEATS


def _is_plain_set(text: str, is_python: bool) -> bool:
    """Rust has operators between sets, and Python lacks `[:alpha:]` and its kin."""
    bare = re.sub(r"\\.", "x", text[1:])
    return not re.search("&&|--|~~", bare) and not (is_python and "[" in bare)


def misjudged_texts(pattern: str, *, is_python: bool) -> list[str]:
    r"""Go patterns for the texts that Go might refuse though the model takes them.

    In Go, `\w`, `\d`, `\s` and `\b` know only ASCII, and its tables of Unicode may be older.
    Python also folds case in its own way, and lets `$` match before a final newline.
    """
    escapes = set(re.findall(r"\\(.)", pattern, re.DOTALL))
    ignores_case = re.search(r"\(\?[msU]*i", pattern)
    is_ascii = pattern.isascii() and "x" not in escapes
    found = []
    if escapes & set("bBdDsSwWpP") or (ignores_case and (is_python or not is_ascii)):
        found.append(_NOT_PLAIN_ASCII)
    if is_python and "$" in pattern:
        found.append(_FINAL_NEWLINE)
    return found
