"""What runs: the Faust app, its agents and their state, the registry, the archive and the trainer."""
