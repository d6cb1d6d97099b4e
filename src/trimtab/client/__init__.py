"""Credentials, discovery, requests and retries."""
