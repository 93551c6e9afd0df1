"""Loss functions and label assignment."""
