"""`compile_step`: an adopted backend on the user's live model and optimizer."""
