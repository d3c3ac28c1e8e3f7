"""Builds made-up records, samples, runs and files."""
