"""Converts custom resources between versions, with or without an operator."""

from trimtab.conversion.converters import Converter, StarConverter
from trimtab.conversion.migration import Migration, MigrationError, migrate_resources
from trimtab.conversion.reviews import ConversionError, ConversionRequest, ConversionResponse

__all__ = [
    "ConversionError",
    "ConversionRequest",
    "ConversionResponse",
    "Converter",
    "Migration",
    "MigrationError",
    "StarConverter",
    "migrate_resources",
]
