"""Gradients through the simulators, and tuning with them. See docs/tuning.md."""
