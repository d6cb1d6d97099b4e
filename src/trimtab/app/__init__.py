"""Assembles one operator from a registry and settings, starts it and stops it."""
