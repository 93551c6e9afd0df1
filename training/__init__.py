"""Model architectures, losses, training data and the training loop."""

import edge.images  # noqa: F401 (binds PIL.Image.open before Ultralytics replaces it)
from edge.environment import configure_training_environment

configure_training_environment()
