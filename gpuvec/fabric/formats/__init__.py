"""The files of other network simulators."""
