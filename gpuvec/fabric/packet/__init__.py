"""The packet level: the tick engine, its replay, and the recording of a trace."""
