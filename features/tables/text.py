"""Reading text files, and labels that a spreadsheet would run as formulas."""

import codecs
import gzip
import io
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, TextIO

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName
from pgmm._runtime.limits import check_memory

STANDARD_INPUT = "-"
BLOCK = 2**20
MOST_BYTES = 2**28  # of a file that is read whole
LONGEST_LINE, MOST_LINES = 2**24, 200_000_000
BYTES_FOR_A_LINE = 80  # at the peak of reading a table
FORMULA = re.compile(r"'*[=+\-@\t\r]")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


@contextmanager
def opened(path: PathName) -> Iterator[IO[bytes]]:
    """A file or standard input, unpacked if it is gzip, that can be read more than once."""
    name = os.fspath(path)
    try:
        with ExitStack() as stack:
            file: Any = (
                sys.stdin.buffer
                if name == STANDARD_INPUT
                else stack.enter_context(open(name, "rb"))
            )
            if name == STANDARD_INPUT or not file.seekable():
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
                file.seek(0)
            if first_bytes(file, 2) == b"\x1f\x8b":
                file = gzip.GzipFile(fileobj=file, mode="rb")
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name}: damaged gzip ({error}); pack it again") from error
    except OSError as error:
        raise InputError(f"{name}: cannot be opened ({error.strerror}); check the path") from error


def first_bytes(file: IO[bytes], count: int) -> bytes:
    """They leave the file at its start."""
    file.seek(0)
    content = file.read(count)
    file.seek(0)
    return content


def read_text(path: PathName, fallback: str = "cp1252") -> str:
    """The whole of a small text file."""
    with opened(path) as file:
        text = as_text(file, os.fspath(path), fallback).read(MOST_BYTES + 1)
    if len(text) > MOST_BYTES:
        raise InputError(f"{os.fspath(path)}: has over {MOST_BYTES >> 20} MB of text; divide it")
    return text


def as_text(file: IO[bytes], source: str, fallback: str = "cp1252") -> TextIO:
    """UTF-16 where it is marked, else UTF-8, else the fallback. Limits are checked."""
    start = first_bytes(file, 3)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        choices = [("utf-16", "replace")]
    elif start == codecs.BOM_UTF8:
        choices = [("utf-8-sig", "surrogateescape")]
    else:
        choices = [("utf-8", "strict"), (fallback, "surrogateescape")]
    while True:
        encoding, errors = choices.pop(0)
        try:
            _survey(
                codecs.iterdecode(iter(lambda: file.read(BLOCK), b""), encoding, errors), source
            )
            return io.TextIOWrapper(file, encoding, errors, newline="")
        except UnicodeDecodeError:
            continue
        finally:
            file.seek(0)


def _survey(blocks: Iterator[str], source: str) -> None:
    lines = length = 0
    for block in blocks:
        if "\0" in block:
            raise InputError(f"{source}: is not a text file; save it as UTF-8, and a table as CSV")
        ends = max(block.count("\n"), block.count("\r"))
        length = len(block) - max(map(block.rfind, "\r\n")) if ends else length + len(block)
        if length > LONGEST_LINE:
            raise InputError(
                f"{source}, line {lines + 1}: is over {LONGEST_LINE:,} characters long; divide it"
            )
        if ends:
            check_line_count(lines := lines + ends, source)


def check_line_count(lines: int, source: str) -> None:
    """Refuse a table of so many lines or cells, if they are too many."""
    remedy = "add up repeated pairs, or give a part of them"
    if lines > MOST_LINES:
        raise InputError(f"{source}: has over {MOST_LINES:,} entries; {remedy}")
    check_memory(BYTES_FOR_A_LINE * lines, f"{source}: its {lines:,} entries or more", remedy)


def guard(label: str) -> str:
    """Put an apostrophe before a formula, and before text that ``unguard`` would shorten."""
    return f"'{label}" if FORMULA.match(label) and not NUMBER.fullmatch(label) else label


def unguard(cell: str) -> str:
    """Undo ``guard``."""
    return cell[1:] if cell.startswith("'") and guard(cell[1:]) == cell else cell
