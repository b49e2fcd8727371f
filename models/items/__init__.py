"""Item recommendations for buyers."""
