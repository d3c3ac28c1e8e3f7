"""Exports the model as a JSON graph, for frameworks without torch."""
