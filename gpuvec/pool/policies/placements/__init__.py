"""The built-in placements, each in the file of its name."""
