"""What makes a process visible: logs, health checks, heartbeats and the port that serves them."""
