"""Measuring the suite on a card, and reading the result."""
