"""The second stage: a larger network that classifies the crop of each leaf that the detector proposes."""
