"""The commands, a module each. They parse options and print."""
