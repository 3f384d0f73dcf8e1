"""Tells a file's format from its first bytes, since suffixes often lie."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from rollcast.errors import RollcastError, describe

Format = Literal["text", "parquet", "workbook", "matlab", "hdf5", "npz", "arrow"]

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".lvm", ".gz")
SUFFIXES = (*TEXT_SUFFIXES, ".parquet", ".xlsx", ".mat", ".npz", *HDF5_SUFFIXES)
LEROBOT_INFO = "meta/info.json"
MINARI_FILE = "main_data.hdf5"
MINARI_METADATA = "metadata.json"
# The key under which an export keeps its `Spec`, in Parquet's or Minari's metadata.
SPEC_KEY = "rollcast_spec"
# What the formats' libraries raise for a damaged file.
DAMAGE = (OSError, EOFError, LookupError, TypeError, ValueError, RuntimeError, zlib.error)


def format_of(path: Path) -> Format:
    with path.open("rb") as file:
        start = file.read(8)
    if not start:
        raise RollcastError(f"{path} is empty. Copy or save it again.")
    if start.startswith(b"\x89HDF") or path.suffix.lower() in HDF5_SUFFIXES:
        return "hdf5"
    if start == b"MATLAB 5" or path.suffix.lower() == ".mat":
        return "matlab"
    if path.name == MINARI_METADATA:
        return "arrow"
    if start.startswith(b"PAR1") and not start.decode("latin-1").isprintable():
        return "parquet"
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        return "workbook"
    if start.startswith(b"PK\x03\x04"):
        return _archive_format(path)
    if re.match(rb"\x80[\x02-\x05]", start) or path.suffix.lower() in (".pkl", ".pickle"):
        raise RollcastError(
            f"{path} is a binary file that looks like a pickle, which could run code when read. "
            "Save its arrays with numpy.savez, or its table as CSV or Parquet."
        )
    return "text"


def files_in(folder: Path) -> list[Path]:
    """The Minari data sets anywhere under `folder`, or else the data files directly in it."""
    found = sorted(folder.rglob(MINARI_FILE))
    found += [path for path in folder.rglob(MINARI_METADATA) if companions(path)]
    if (folder / LEROBOT_INFO).exists():
        found = list(folder.glob("data/*/*.parquet"))
    found = found or [
        path
        for path in folder.iterdir()
        if path.is_file() and path.suffix.lower() in SUFFIXES and path.name[0] not in ".~"
    ]
    if not found:
        raise RollcastError(
            f"{folder} holds no Minari data set and no file that ends in {', '.join(SUFFIXES)}. "
            "Name the file itself."
        )
    return found


def companions(path: Path) -> list[Path]:
    """The other files that are read with this one."""
    if path.name == MINARI_METADATA:  # Minari's Arrow storage has a folder for each episode
        return sorted(path.parent.glob("[0-9]*/part-0.*"))
    info = path.parent / "../.." / LEROBOT_INFO if path.suffix == ".parquet" else None
    beside = path.with_name(MINARI_METADATA) if path.name == MINARI_FILE else info
    return [beside] if beside and beside.exists() else []


@contextmanager
def reading(place: Path | str, kind: str, also: type[Exception] = OSError) -> Iterator[None]:
    """Turns a library's complaint about a file into an error that names the file."""
    from polars.exceptions import PanicException, PolarsError  # every stage lists files, few read

    try:
        yield
    except (*DAMAGE, zipfile.BadZipFile, PolarsError, PanicException, also) as error:
        cause = describe(error).partition("\n")[0]
        raise RollcastError(
            f"{place} cannot be read as {kind} ({cause}). Copy or save it again, since it may be "
            "cut off or damaged."
        ) from None


def _archive_format(path: Path) -> Format:
    with reading(path, "a zip archive"), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if any(name.endswith(".npy") for name in names):
        return "npz"
    if any(name.startswith("xl/") or name == "content.xml" for name in names):
        return "workbook"
    raise RollcastError(f"{path} is a zip archive, but no workbook and no NPZ. Unpack it first.")
