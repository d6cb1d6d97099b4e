"""Paths, diffs, patches and stored state: pure code, with no I/O and no clock."""
