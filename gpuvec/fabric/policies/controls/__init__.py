"""The built-in congestion controls, each in the file of its name."""
