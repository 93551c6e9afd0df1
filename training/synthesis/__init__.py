"""Copy-paste augmentation: synthesizes images in which only the lesions distinguish the classes."""
