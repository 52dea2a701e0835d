"""Grids of a scenario's points, whose rows are stored in a folder and can be added to."""
