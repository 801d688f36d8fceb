"""``pgmm review`` in a process of its own, which knows the painted photos' extractor."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit


class Served:
    def __init__(self, process):
        self.process, self.address = process, process.stdout.readline().strip()
        parts = urlsplit(self.address)
        self.port, self.query = parts.port, parts.query
        assert parts.hostname == "127.0.0.1"

    def request(self, path, body=None, **headers):
        """The status and the content of the answer."""
        connection = HTTPConnection("127.0.0.1", self.port)
        method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection.request(method, path, text, {"Content-Type": "application/json"} | headers)
        with connection.getresponse() as answer:
            return answer.status, answer.read()

    def ask(self, name, **given):
        return json.loads(self.request(f"/ask/{name}?{self.query}", given)[1])


@contextmanager
def serving(folder, *options, **environment):
    command = [sys.executable, __file__, "review", folder, *(options or ["--no-browser"])]
    given = {"stdout": subprocess.PIPE, "text": True, "env": os.environ | environment}
    with subprocess.Popen(command, **given) as process:
        try:
            yield Served(process)
        finally:
            process.kill()


if __name__ == "__mp_main__":  # a process that learns or exports
    import warnings

    from painted import PURSUIT, Painted
    from token_scenes import briefly

    from pgmm.grammar import files
    from pgmm.inference import Pursuit

    files.BUILT_IN["Painted"], Pursuit.for_tokens = Painted, lambda **_: PURSUIT
    warnings.filterwarnings("ignore", "these features are unlike")
    briefly().start()

if __name__ == "__main__":
    from pgmm.cli.main import main

    main()
