"""Keeps the standard status, and decides when an object is ready."""
