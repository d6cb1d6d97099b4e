"""The decorators, and the checks that make mistakes fail at import."""
