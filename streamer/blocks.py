"""Work on many frames at once, with the results that one frame at a time would give.

Live, a block is one frame. In a file it is hundreds, which share the cost of each call to NumPy.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

import numpy as np

from streamer.errors import UserError
from streamer.units import Floats, frames_in

Item = TypeVar("Item")

BLOCK_FRAMES = frames_in(10)
TILE_WEIGHTS = 32_768  # 128 kB stay in a core's own cache while every row passes


def batched(items: Iterable[Item], size: int = BLOCK_FRAMES) -> Iterator[list[Item]]:
    """What came before a break in the file is still good, so it is given before the error."""
    rest = iter(items)
    while True:
        batch: list[Item] = []
        try:
            batch += islice(rest, size)
        except UserError:
            yield from filter(None, [batch])
            raise
        if not batch:
            return
        yield batch


class Dense:
    """`rows @ matrix + bias`, where no row's result depends on the other rows.

    BLAS rounds a product of two matrices differently for each number of rows. So each row is
    multiplied alone, by a few columns at a time.
    """

    def __init__(self, matrix: Floats, bias: Floats | float = 0) -> None:
        self.inputs, self.outputs = matrix.shape
        count = next(
            count
            for count in range(1, self.outputs + 1)
            if self.outputs % count == 0 and matrix.size <= count * TILE_WEIGHTS * 1.5
        )
        tiles = matrix.reshape(self.inputs, count, 1, -1).transpose(1, 2, 0, 3)
        self._tiles = tiles.astype(np.float32, order="C")
        self._bias = np.full(self.outputs, bias, np.float32).reshape(1, count, 1, -1)

    def __call__(self, rows: Floats) -> Floats:
        """From (rows, inputs) to (rows, outputs)."""
        parts = rows[:, None] @ self._tiles
        result: Floats = np.add(parts.swapaxes(0, 1), self._bias, order="C")
        return result.reshape(-1, self.outputs)
