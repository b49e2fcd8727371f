"""What the jobs keep in Redis, and its rebuilding when Redis loses it."""
