"""The trainer: it archives, retrains, gates and releases, and measures the models that serve."""
