"""The tick engine: one seed of the fabric model as a pure JAX function. See docs/engine.md."""
