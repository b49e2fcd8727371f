"""Model versions: their files, their releases, and their loading into a worker."""
