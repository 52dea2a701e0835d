"""The packet level: the tick engine, its replay, and what compares and records them."""
