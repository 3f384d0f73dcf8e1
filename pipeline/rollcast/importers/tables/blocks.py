"""A text file as blocks of whole lines in UTF-8, whatever it was saved in."""

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import charset_normalizer

from rollcast.errors import RollcastError, describe
from rollcast.importers.formats import reading
from rollcast.importers.notes import guessed

MAX_LINE_BYTES = 2**20
BLOCK_BYTES = 2**24
SAMPLE_BYTES = 2**16
NARROW_ENCODINGS = ["utf_8", "cp1252", "latin_1"]
WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
OPEN_QUOTE = re.compile(rb'(?:^|[,;|\t\n]) ?(?P<quote>")(?:[^"]|"")*+\Z')
CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")


def guess_encoding(path: Path) -> str:
    """From the first stretch that is more than ASCII, since that reads alike in most encodings."""
    with _opened(path) as file:
        stretches = iter(lambda: file.read(SAMPLE_BYTES), b"")
        sample = next((each for each in stretches if b"\0" in each or not each.isascii()), b"")
        if b"\0" in sample:  # either way, the sample ends with a whole character
            sample, listed = sample[: len(sample) // 4 * 4], WIDE_ENCODINGS
        else:
            sample, listed = sample + file.readline(MAX_LINE_BYTES), NARROW_ENCODINGS
    matches = charset_normalizer.from_bytes(sample, threshold=1.0, cp_isolation=listed)
    names = [name for match in matches for name in match.could_be_from_charset]
    # A table has too few words to rank the narrow ones by, so they count in the listed order.
    if (found := next((n for n in NARROW_ENCODINGS + names if n in names), "utf_8")) != "utf_8":
        guessed(path, f"the encoding is {found}", "encoding")
    return found


def read_blocks(path: Path, encoding: str, size: int) -> Iterator[bytes]:
    """Lines end in \\n or \\r\\n, apart from the file's last, which may end in neither."""
    rest, is_first = b"", True
    for piece in _pieces(path, encoding, size):
        if is_first:
            piece = piece.removeprefix(codecs.BOM_UTF8)
            is_old_mac = b"\r" in piece[:-1] and b"\n" not in piece
        if b"\0" in piece or (is_first and len(CONTROL.findall(piece[:4096])) > 4):
            raise RollcastError(
                f"{path} holds binary data, not text. Save it as CSV, Parquet, xlsx, HDF5 or NPZ; "
                "if it is text, set data.encoding, or delete the zero bytes that a crash left."
            )
        is_first = False
        piece = piece.replace(b"\r", b"\n") if is_old_mac else piece
        end = piece.rfind(b"\n") + 1
        block, rest = (rest + memoryview(piece)[:end], piece[end:]) if end else (b"", rest + piece)
        _require_short_lines(path, block)
        _require_short_lines(path, rest)
        if quote := OPEN_QUOTE.search(block, max(len(block) - 2**16, 0)):
            # A quoted field runs on into the next block, so its row waits for that one.
            start = block.rfind(b"\n", 0, quote.start("quote")) + 1
            block, rest = block[:start], block[start:] + rest
        if block:
            yield block
    if rest := rest.rstrip(b"\x1a"):  # DOS ends its files so
        yield rest


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    with reading(path, "text"), path.open("rb") as raw:
        is_zipped = raw.peek(2).startswith(b"\x1f\x8b")
        yield io.BufferedReader(gzip.GzipFile(fileobj=raw)) if is_zipped else raw


def _pieces(path: Path, encoding: str, size: int) -> Iterator[bytes]:
    with _opened(path) as file:
        try:
            errors = "replace" if encoding in NARROW_ENCODINGS else "strict"
            text = io.TextIOWrapper(file, encoding, errors, newline="")
            yield from iter(lambda: text.read(size).encode(), b"")
        except LookupError:
            raise RollcastError(
                f"data.encoding: there is no encoding {encoding!r}. Try utf-8, latin-1 or utf-16."
            ) from None
        except UnicodeError as error:
            raise RollcastError(
                f"{path} is cut off, or not text in {encoding} ({describe(error)}). Save it again "
                "as UTF-8, or name its encoding in data.encoding."
            ) from None


def _require_short_lines(path: Path, block: bytes) -> None:
    start = 0
    while len(block) - start > MAX_LINE_BYTES:
        start = block.rfind(b"\n", start, start + MAX_LINE_BYTES + 1) + 1
        if not start:
            raise RollcastError(
                f"{path} has a line of more than {MAX_LINE_BYTES:,} bytes, which is the limit. "
                "Save it as a table with one line per time step."
            )
