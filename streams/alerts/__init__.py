"""What people do with open alerts: search them, snooze them and have them posted."""
