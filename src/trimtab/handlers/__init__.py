"""Declaring, selecting and calling users' functions."""
