"""Importing torch takes seconds of one core. Meanwhile another process fills the features' cache.

A thread would not do, since an import holds the interpreter's lock.
"""

import json
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module

from pgmm._runtime.resources import current
from pgmm._runtime.threads import job_count

MOST_PHOTOS = 2000


@contextmanager
def reading_ahead(photos: Sequence[str], oriented: bool) -> Iterator[None]:
    """Import the learner before the block. Whatever the helper fails at is left for the block."""
    if "torch" in sys.modules or job_count() < 2 or current().client is not None:
        yield
        return
    order = {"photos": photos[:MOST_PHOTOS], "oriented": oriented, "jobs": job_count() - 1}
    command, quiet = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet) as helper:
        assert helper.stdin
        with suppress(BrokenPipeError), helper.stdin:
            helper.stdin.write(f"{json.dumps(order)}\n".encode())
            helper.stdin.flush()
            import_module("pgmm.grammar.estimator")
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
                return


if __name__ == "__main__":
    _read_until_input_ends()
