"""The twin of each built-in queue order, in the file of its name."""
