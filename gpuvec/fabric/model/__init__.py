"""A fabric's keys, its checked scenario, the network's tables and its faults."""
