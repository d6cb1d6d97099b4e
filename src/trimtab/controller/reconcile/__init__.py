"""Reconcilers: when each is due, and one run of it."""
