"""What users hand over: documents, `--set`, units, table cells, files and errors. No JAX."""
