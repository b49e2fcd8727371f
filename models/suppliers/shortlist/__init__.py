"""From scores to a shortlist: who may be listed, and who is."""
