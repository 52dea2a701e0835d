"""A report's figures, drawn through matplotlib's objects and with no global state."""
