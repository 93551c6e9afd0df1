"""Training of the starter model: a proposal detector, and a crop classifier that is distilled from DINOv2."""
