"""Tables as people save them: their rows, and the numbers and dates in their cells."""
