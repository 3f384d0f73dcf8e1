"""Named arrays as a Zarr group that plain `zarr` reads, with a checksum for each."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rollcast.errors import RollcastError, describe
from rollcast.storage.files import check_stamp, damaged, publishing, stamp

CHUNK_BYTES = 2**22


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
            rows = min(len(array), CHUNK_BYTES // (array.itemsize * int(np.prod(row))))
            group.create_array(
                key,
                data=array,
                chunks=(max(rows, 1), *row),
                compressors=codec,
                config={"write_empty_chunks": True},
            )


def read_arrays(path: Path, name: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays and attributes of the store at `path`, or of `<path>/<name>.zarr`."""
    import zarr

    if (path / f"{name}.zarr").exists():
        path = path / f"{name}.zarr"
    if not path.exists():
        raise RollcastError(f"{path} does not exist. Check the path, or run `dvc repro` first.")
    place = "its description"
    try:
        group = zarr.open_group(path, mode="r")
        attributes: dict[str, Any] = dict(group.attrs)
        check_stamp(name, attributes, path)
        arrays = {}
        for key, checksum in attributes["crc32"].items():
            place = f"array {key!r}"
            arrays[key] = np.asarray(zarr.open_array(path / key, mode="r")[...])
            # Zarr reads a lost chunk as fill values, which must never pass for data.
            if _checksum(arrays[key]) != checksum:
                raise damaged(path, f"{place} has a lost or changed chunk")
    except (RollcastError, MemoryError):
        raise
    except Exception as error:  # each codec has exceptions of its own
        raise damaged(path, f"{place} cannot be read ({describe(error)})") from None
    return arrays, attributes


def _checksum(array: np.ndarray) -> int:
    # In pieces, since an imported array may be a strided view of gigabytes.
    rows, checksum = max(CHUNK_BYTES // max(array[:1].nbytes, 1), 1), 0
    for start in range(0, len(array), rows):
        piece = np.ascontiguousarray(array[start : start + rows])
        checksum = zlib.crc32(piece.reshape(-1).view(np.uint8).data, checksum)
    return checksum
