"""Builds one call's arguments, asks its filters, makes it, and judges its outcome."""
