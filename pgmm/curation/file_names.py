"""Names of files that come from people's text, and so must be made safe and distinct."""

import os
import re
from itertools import count
from unicodedata import normalize

LONGEST = 200  # bytes
RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d|classes|readme.*)$", re.IGNORECASE)


class FileNames:
    """Gives out stems that differ on any file system, and stay in their folder."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def __call__(self, text: str) -> str:
        stem = re.sub(r"[^\w\- ]+", "_", normalize("NFC", text)).strip("- ") or "_"
        stem = os.fsencode(stem)[:LONGEST].decode(errors="ignore")
        stem += "_" * bool(RESERVED.match(stem))
        own = next(
            n for k in count(1) if (n := stem + f"-{k}" * (k > 1)).casefold() not in self._taken
        )
        self._taken.add(own.casefold())
        return own
