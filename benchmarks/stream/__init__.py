"""The whole backorder job on one real broker: Purveyor beside its peers."""
