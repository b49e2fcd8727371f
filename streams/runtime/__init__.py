"""The shape of a job, and the runner that gives every job its delivery guarantees."""
