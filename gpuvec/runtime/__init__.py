"""What runs a simulator: draws, digests, array helpers, devices and batching."""
