"""Each file format as sheets of raw cells."""
