"""How the whole service is doing, for `purveyor status`, the dashboard and its metrics."""
