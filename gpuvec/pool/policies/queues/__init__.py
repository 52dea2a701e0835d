"""The built-in queue orders, each in the file of its name."""
