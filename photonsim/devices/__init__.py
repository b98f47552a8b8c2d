"""The physics of each part, as pure functions in physical units. All are differentiable."""
