"""How the engine's arrays are laid out, packed and walked. Nothing here is a rule of the model."""
