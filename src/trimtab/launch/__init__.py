"""Turns flags or arguments into the configuration of one operator, and runs it in a program."""
