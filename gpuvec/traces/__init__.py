"""One seed's trace as a stored format, and in Chrome's. docs/traces.md defines both."""
