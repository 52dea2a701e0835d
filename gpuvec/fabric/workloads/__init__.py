"""A scenario's workloads, compiled to one table of flows. docs/workloads.md defines them."""
