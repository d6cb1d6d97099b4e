"""Kubernetes' conventions as pure functions: names, selectors, conditions and readiness."""
