"""One agent for each job."""
