"""Model format converters. Each module is named after its runtime, and sets `CONVERTER_CLASS`."""
