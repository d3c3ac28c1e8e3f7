"""A regular package, so that a fork server's modules do not count as sources of a workload."""
