"""Hints for a name that is not known, and may be misspelt."""

import difflib
from collections.abc import Collection


def hint_for(name: str, known: Collection[str], *, shown_as: str) -> str:
    """The closest known name, in the format `shown_as`. If none is close, all of them."""
    if close := difflib.get_close_matches(name, known, n=1, cutoff=0.7):
        return f"did you mean {shown_as.format(close[0])}?"
    return f"there are: {', '.join(known)}"
