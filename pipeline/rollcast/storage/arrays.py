"""Named arrays as a Zarr group that plain `zarr` reads, with a checksum for each."""

import tempfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from rollcast.errors import RollcastError, describe
from rollcast.storage.files import check_stamp, damaged, published, publishing, stamp

CHUNK_BYTES = 2**20
IMAGE_CHUNK_BYTES = 2**18  # smaller, since a batch reads a few rows from each of many
CHUNKS_AT_ONCE = 8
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


def write_arrays(
    folder: Path, name: str, arrays: Mapping[str, np.ndarray], attributes: Mapping[str, Any]
) -> None:
    """Publish `<folder>/<name>.zarr`."""
    import zarr  # late, so that training code runs without it
    from zarr.codecs import BloscCodec

    codec = BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
    checksums = {key: _checksum(array) for key, array in arrays.items()}
    with publishing(folder / f"{name}.zarr") as draft:
        group = zarr.create_group(draft, attributes=stamp(name, {**attributes, "crc32": checksums}))
        for key, array in arrays.items():
            row = [max(size, 1) for size in array.shape[1:]]
            size = IMAGE_CHUNK_BYTES if len(row) > 1 else CHUNK_BYTES
            rows = min(len(array), size // (array.dtype.itemsize * int(np.prod(row))))
            stored = group.create_array(
                key,
                shape=array.shape,
                dtype=array.dtype,
                chunks=(max(rows, 1), *row),
                compressors=codec,
                config={"write_empty_chunks": True},
            )
            for piece in _pieces(len(array), max(rows, 1) * CHUNKS_AT_ONCE):
                stored[piece] = array[piece]


def read_arrays(
    path: Path, name: str, by_chunk: Collection[str] = ()
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays and attributes of the store at `path`, or of `<path>/<name>.zarr`."""
    import zarr

    inner = published(published(path) / f"{name}.zarr")
    path = inner if inner.exists() else published(path)
    if not path.exists():
        raise RollcastError(f"{path} does not exist. Check the path, or run `rollcast run` first.")
    place = "its description"
    try:
        group = zarr.open_group(path, mode="r")
        attributes: dict[str, Any] = dict(group.attrs)
        check_stamp(name, attributes, path)
        arrays: dict[str, Any] = {}
        for key, checksum in attributes["crc32"].items():
            place = f"array {key!r}"
            stored = zarr.open_array(path / key, mode="r")
            arrays[key] = ChunkedArray(stored) if key in by_chunk else _read_whole(stored)
            # Zarr reads a lost chunk as fill values, which must never pass for data.
            if _checksum(arrays[key]) != checksum:
                raise damaged(path, f"{place} has a lost or changed chunk")
    except (RollcastError, MemoryError):
        raise
    except Exception as error:  # each codec has exceptions of its own
        raise damaged(path, f"{place} cannot be read ({describe(error)})") from None
    return arrays, attributes


def _read_whole(stored: Any) -> np.ndarray:
    """A chunk at a time, since Zarr would hold a second copy of all of them."""
    array = np.empty(stored.shape, stored.dtype)
    for piece in _pieces(len(array), stored.chunks[0]):
        array[piece] = stored[piece]
    return array


def _pieces(count: int, rows: int) -> Iterator[slice]:
    return (slice(start, start + rows) for start in range(0, count, rows))


def _checksum(array: np.ndarray | ChunkedArray) -> int:
    # In pieces, since an imported array may be a strided view of gigabytes.
    rows, checksum = max(CHUNK_BYTES // max(array[:1].nbytes, 1), 1), 0
    for some in _pieces(len(array), rows):
        piece = np.ascontiguousarray(array[some])
        checksum = zlib.crc32(piece.reshape(-1).view(np.uint8).data, checksum)
    return checksum
