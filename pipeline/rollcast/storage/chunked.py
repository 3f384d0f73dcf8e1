"""Arrays that need not fit in memory."""

import tempfile
from functools import lru_cache
from typing import Any

import numpy as np

CACHE_BYTES = 2**28


class ChunkedArray:
    """A Zarr array whose rows are read a chunk at a time, keeping the chunks last used."""

    def __init__(self, stored: Any) -> None:
        self.stored, self.shape, self.dtype = stored, stored.shape, stored.dtype
        self.rows = rows = stored.chunks[0]
        kept = 1 + CACHE_BYTES // (int(np.prod(stored.chunks)) * stored.dtype.itemsize)
        self.chunk = lru_cache(kept)(lambda number: stored[number * rows : (number + 1) * rows])

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: int | slice | np.ndarray) -> np.ndarray:
        if isinstance(rows, int | slice):
            return np.asarray(self.stored[rows])
        wanted = np.flatnonzero(rows) if rows.dtype == bool else rows % len(self)
        numbers, places = np.divmod(wanted, self.rows)
        found = np.empty((*wanted.shape, *self.shape[1:]), self.dtype)
        for number in np.unique(numbers).tolist():
            found[numbers == number] = self.chunk(number)[places[numbers == number]]
        return found

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.stored[...], dtype)


class Spool:
    """Gathers uint8 rows of one shape in a nameless file."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def append(self, row: np.ndarray) -> None:
        self.file.write(row.astype(np.uint8).tobytes())

    def finish(self) -> np.ndarray:
        with self.file:
            self.file.flush()
            return np.memmap(self.file, np.uint8, "c").reshape(-1, *self.shape)
