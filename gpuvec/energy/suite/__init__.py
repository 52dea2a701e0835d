"""The kernels and workloads that a calibration runs. Only `prepare` and `launch` need CuPy."""
