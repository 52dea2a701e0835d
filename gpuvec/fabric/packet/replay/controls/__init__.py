"""The replay's version of each built-in congestion control, in the file of its name."""
