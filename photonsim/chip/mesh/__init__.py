"""Coherent meshes of Mach-Zehnder interferometers. A tile is U Σ Vᵀ: two Clements meshes and attenuators.

`spec` is the datasheet and the layout of the controls, `circuit` the optics in plain torch, and `fields`
their fused form. `singular` and `kernels` go the other way, from tiles to their factors and on to controls.
`bank` is the meshes of a die, and `unitaries` one of them alone.
"""
