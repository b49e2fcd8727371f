"""Backorder risk from inventory snapshots."""
