"""Writes models from OpenAPI schemas: those of the built-in kinds, and those of imported CRDs."""
