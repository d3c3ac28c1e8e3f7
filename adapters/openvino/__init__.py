"""OpenVINO. One process converts the forward pass to an IR file, and others run it with the runtime alone."""
