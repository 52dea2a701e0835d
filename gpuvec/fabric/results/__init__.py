"""What a fabric's run leaves behind, and what is made of it."""
