"""Frame sources. Each source type has one module with its driver, and one entry in `base.SOURCE_TYPES`."""
