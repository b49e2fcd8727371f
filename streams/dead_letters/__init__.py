"""Inputs that could not be answered: writing, reading and replaying them."""
