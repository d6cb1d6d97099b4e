"""The pass over one object, and what runs beside it."""
