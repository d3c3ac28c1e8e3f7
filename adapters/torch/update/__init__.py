"""The update of the parameters by the user's optimizer: eager, scheduled and traced."""
