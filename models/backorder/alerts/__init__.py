"""From a risk to an alert: the plain rule, reasons, advice, and when an alert opens and closes."""
