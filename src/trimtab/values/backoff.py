"""How long to wait after failures in a row."""


def growing_delay(failures: int, first: float, longest: float) -> float:
    """`first` after one failure, and twice as long after each further one, up to `longest`."""
    return float(min(longest, first * 2 ** min(failures - 1, 30)))
