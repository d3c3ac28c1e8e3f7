"""The frameworks' Python environments, and a workload's dependencies on top of them."""
