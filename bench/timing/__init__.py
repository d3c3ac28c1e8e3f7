"""Times workers in rounds, detects noise, and estimates speedups."""
