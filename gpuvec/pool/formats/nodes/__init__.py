"""Reads lists of a cluster's nodes: CSV, and the output of Slurm's `sinfo`."""
