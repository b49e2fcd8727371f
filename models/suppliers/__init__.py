"""Supplier shortlists for procurement events."""
