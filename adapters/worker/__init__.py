"""The worker process: the request protocol, the server loop and the trainer."""
