"""Prepares a workload, and repeats each backend's steps in float64."""
