"""Rankings, recommendations, comparisons and history, computed from stored results."""
