"""The replay's version of each built-in router, in the file of its name."""
