"""Runs a plan on this machine or on a Slurm cluster."""
