"""Informers, and the stores that they keep true to the cluster."""
