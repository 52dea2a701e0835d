"""What is done with many runs: sweeps, sizing, tuning and reports."""
