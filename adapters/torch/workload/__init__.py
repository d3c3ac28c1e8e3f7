"""Loads a workload file, and wraps its model and loss."""
