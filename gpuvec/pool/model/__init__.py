"""A pool's keys and its checked scenario."""
