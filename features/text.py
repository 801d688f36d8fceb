"""Reading text files, and labels that a spreadsheet would run as formulas."""

import codecs
import gzip
import os
import re
import zlib
from pathlib import Path

from pgmm.features.errors import InputError
from pgmm.features.photos import PathName

FORMULA = re.compile(r"'*[=+\-@\t\r]")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def read_content(path: PathName) -> bytes:
    """A file's bytes, unpacked if it is gzip."""
    try:
        content = Path(path).read_bytes()
        return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{os.fspath(path)}: damaged gzip ({error}); pack it again") from error
    except OSError as error:
        message = f"{os.fspath(path)}: cannot be opened ({error.strerror}); check the path"
        raise InputError(message) from error


def decode_text(content: bytes, fallback: str = "cp1252") -> str:
    """UTF-16 where it is marked, else UTF-8, else the fallback."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    content = content.removeprefix(codecs.BOM_UTF8)
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content.decode(fallback, "surrogateescape")


def guard(label: str) -> str:
    """Put an apostrophe before a formula, and before text that ``unguard`` would shorten."""
    return f"'{label}" if FORMULA.match(label) and not NUMBER.fullmatch(label) else label


def unguard(cell: str) -> str:
    """Undo ``guard``."""
    return cell[1:] if cell.startswith("'") and guard(cell[1:]) == cell else cell
