"""Job logs, and the files of OMNeT++."""
