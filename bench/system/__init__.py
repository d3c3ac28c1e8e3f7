"""This machine: hardware identity, resource limits, locks and disk space."""
