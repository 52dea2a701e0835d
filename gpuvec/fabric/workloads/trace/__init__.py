"""The `trace` workload: from the operations in another tool's files to the task table."""
