"""Moving weights between matrices and tiles, fused for the CPU. `chip/tiling.py` says where each goes."""

import numpy as np

from photonsim.kernels import threads
from photonsim.kernels.simd import Floats


@threads.kernel
def move(matrices: Floats, tiles: Floats, gain: Floats, to_tiles: bool) -> None:
    """Copy one way or the other, times a gain for each row. `tiles` has the shape (count, height, width)."""
    (groups, outputs, inputs), (_, height, width) = matrices.shape, tiles.shape
    row_blocks, columns = -(-outputs // height), -(-inputs // width)
    for group in range(groups):
        for output in range(outputs):
            first, row, factor = (
                (group * row_blocks + output // height) * columns,
                output % height,
                gain[group, output],
            )
            for column in range(columns):
                tile, start = first + column, np.uint64(column * width)
                used = np.uint64(min(width, inputs - column * width))
                if to_tiles:
                    for i in range(used):
                        tiles[tile, row, i] = matrices[group, output, start + i] * factor
                else:
                    for i in range(used):
                        matrices[group, output, start + i] = tiles[tile, row, i] * factor
