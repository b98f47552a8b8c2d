"""Inner loops: a plain torch reference for each, and a fused kernel that is tested against it."""
