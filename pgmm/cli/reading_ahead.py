"""Importing torch takes seconds of one core. Meanwhile another process fills the features' cache.

A thread would not do, since an import holds the interpreter's lock.
"""

import gc
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pgmm._runtime.resources import current
from pgmm._runtime.threads import job_count


@contextmanager
def reading_ahead(images: Sequence[str], oriented: bool) -> Iterator[None]:
    """Extract SIFT's features during the block. Whatever the helper fails at is left for later."""
    if "torch" in sys.modules or job_count() < 2 or current().client is not None:
        yield
        return
    lasting = [path for path in images if os.path.isfile(path) or os.path.isdir(path)]  # no pipes
    order = {"photos": lasting, "oriented": oriented, "jobs": job_count() - 1}
    command, quiet = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
    with subprocess.Popen(
        command, bufsize=0, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet
    ) as helper:
        assert helper.stdin
        with suppress(OSError):
            helper.stdin.write(f"{json.dumps(order)}\n".encode())
        yield


def _read_until_input_ends() -> None:
    order = json.loads(sys.stdin.readline())
    (wanted := threading.Thread(target=sys.stdin.read)).start()  # it ends with the parent too

    from pgmm._runtime.threads import own_threads
    from pgmm._runtime.work import using
    from pgmm.features import KadirBradySift, extract

    with using(jobs=order["jobs"]), own_threads():
        for _ in extract(order["photos"], KadirBradySift(oriented=order["oriented"])):
            if not wanted.is_alive():
                break
    gc.freeze()  # the parent waits for the exit


if __name__ == "__main__":
    _read_until_input_ends()
