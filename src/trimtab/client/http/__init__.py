"""Carries requests to the API server, and repeats those that are safe to repeat."""
