"""Plans benchmarks, and runs each one: builds, verifies and times its cells."""
