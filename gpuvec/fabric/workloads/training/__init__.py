"""A transformer's training steps as tasks. docs/training.md gives the rules."""
