"""The factorization machine, and the recipe of its paper."""
