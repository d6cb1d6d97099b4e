"""Decorators and the handlers that they declare."""
