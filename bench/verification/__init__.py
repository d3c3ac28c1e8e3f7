"""Compares a backend's steps with the float64 reference."""
