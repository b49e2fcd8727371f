"""Training one model across parties that keep their rows to themselves."""
