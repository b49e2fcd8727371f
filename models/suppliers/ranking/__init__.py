"""Candidates and their features, and the ranker that weighs them."""
