"""What a pool's run leaves behind, and what is made of it."""
