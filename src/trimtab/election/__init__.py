"""Leases and shards: which replica handles which objects."""
