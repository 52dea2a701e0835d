"""The server and the page of `gpuvec dashboard`. docs/dashboard.md describes both."""
