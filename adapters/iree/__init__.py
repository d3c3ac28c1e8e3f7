"""IREE. One process compiles a step to a `.vmfb` file, and others run it with the runtime alone."""
