"""`gpuvec report`: from rows to statistics, then to blocks of text and figures, then to files."""
