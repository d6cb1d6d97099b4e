"""Writes to the handled object: edits, the finalizer and the state."""
