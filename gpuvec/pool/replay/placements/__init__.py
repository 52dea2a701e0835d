"""The twin of each built-in placement, in the file of its name."""
