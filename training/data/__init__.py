"""Training examples, augmentation and batch loading."""
