"""A fluid model of the fabric, for gradients by reverse-mode autodiff (docs/tuning.md)."""
