"""Image and box operations that depend on no model and no camera."""
