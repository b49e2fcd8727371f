"""From a sheet of raw cells to the rows of a topic's table, as a mapping says."""
