"""Many points of a scenario: grids that are stored and resumed, and the search for a size."""
