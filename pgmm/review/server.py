"""The web server of ``pgmm review``. It answers only this machine's browser, with the token."""

import logging
import math
import secrets
import threading
import webbrowser
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from flask import Flask, Response, abort, redirect, request
from flask.typing import ResponseReturnValue
from waitress.server import create_server

from pgmm._runtime.errors import InputError
from pgmm.curation.gallery import as_jpeg, page_text
from pgmm.curation.index import Index
from pgmm.detection.found import photo_of
from pgmm.features.images.decoding import UnreadablePhotoError, decode
from pgmm.io.escaping import visible
from pgmm.review.jobs import Job, export_set, learn_again
from pgmm.review.run import OpenRun

HOST, THREADS = "127.0.0.1", 8
MOST_BYTES, MOST_TILES, MOST_SIDE, QUALITY = 2**23, 50_000, 8192, 90
MISFITS = ArithmeticError, AttributeError, LookupError, TypeError, ValueError
HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Server:
    """Listens once it is made, and answers once it runs.

    Cookies would reach every port of this machine, so each request has the token in its address.
    """

    def __init__(self, folder: Path, port: int = 0) -> None:
        Index.of(folder := folder.absolute())  # a wrong folder is refused before it gets a lock
        self.opened, self.jobs = OpenRun(folder), dict[str, Job]()
        with self.opened.view():
            self._token, self._tickets = secrets.token_urlsafe(24), list[str]()
        self._starting, self._jpeg = threading.Lock(), lru_cache(256)(self._make_jpeg)
        app = Flask(__name__, static_folder=None)
        app.before_request(self._admit)
        app.after_request(_with_headers)
        app.get("/")(self.page)
        app.get("/picture")(self.picture)
        app.post("/ask/<name>")(self.ask)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        limits = {"threads": THREADS, "max_request_body_size": MOST_BYTES}
        try:
            server: Any = create_server(app, host=HOST, port=port, **limits)  # type: ignore[arg-type]
        except OSError as error:
            raise InputError(
                f"port {port} cannot be used ({error.strerror}); give another --port, or none"
            ) from error
        self._server, self._port = server, server.effective_port
        self.address = f"http://{HOST}:{self._port}/?token={self._token}"

    def run(self, open_browser: bool) -> None:
        """Until it is interrupted."""
        if open_browser:
            # Other users can read a browser's command line, so that holds a ticket for one visit.
            self._tickets.append(ticket := secrets.token_urlsafe(24))
            address = f"http://{HOST}:{self._port}/?ticket={ticket}"
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        with suppress(KeyboardInterrupt):
            self._server.run()

    def _admit(self) -> ResponseReturnValue | None:
        host, origin = request.headers.get("Host"), request.headers.get("Origin")
        hosts = [f"{name}:{self._port}".removesuffix(":80") for name in (HOST, "localhost")]
        if host in hosts and origin in (None, f"http://{host}"):
            token, ticket = (request.args.get(name, "").encode() for name in ("token", "ticket"))
            if secrets.compare_digest(token, self._token.encode()):
                return None
            if any(secrets.compare_digest(ticket, each.encode()) for each in self._tickets):
                self._tickets.clear()
                return redirect(f"/?token={self._token}")
        return Response("Open the address that pgmm review printed.\n", 403, mimetype="text/plain")

    def page(self) -> str:
        """It holds nothing of the run."""
        return page_text()

    def picture(self) -> Response:
        """A photo of the run, which goes by its digest, or an area of it. It has no metadata."""
        try:
            area = tuple(map(int, request.args["area"].split(",")))
            side = min(max(int(request.args["side"]), 1), MOST_SIDE)
            make = self._jpeg if side < 512 else self._make_jpeg
            return Response(make(request.args["photo"], area, side), mimetype="image/jpeg")
        except (*MISFITS, UnreadablePhotoError):
            abort(404)

    def _make_jpeg(self, key: str, area: tuple[int, ...], side: int) -> bytes:
        with self.opened.view() as view:
            record = view.index[view.index.numbers[key]]
        x0, y0, x1, y1 = (max(each, 0) for each in area)
        pixels = decode(photo_of(record, self.opened.folder)[1])[y0:y1, x0:x1]
        if not pixels.size:
            raise ValueError("the area is outside the photo")
        return as_jpeg(pixels, side, QUALITY)

    def ask(self, name: str) -> ResponseReturnValue:
        """Each question or order of the page, with its arguments as JSON."""
        try:
            return self._answer(name, request.get_json())
        except InputError as error:
            return {"error": visible(error)}, 400
        except MISFITS as error:
            return {"error": visible(f"the request does not fit this run ({error!r:.200})")}, 400

    def _answer(self, name: str, given: dict[str, Any]) -> dict[str, Any]:
        if name == "edit":
            return {"said": visible(self.opened.edit(given["action"], given.get("with", {})))}
        if name in ("learn", "export", "stop"):
            return self._job(name, given)
        least, count = float(given.get("least", 0)), min(int(given.get("count", 0)), MOST_TILES)
        if not (math.isfinite(least) and count >= 0):
            raise ValueError("a number is impossible")
        with self.opened.view() as view:
            if name == "state":
                steps = {"undo": view.store.done, "redo": view.store.undone}
                state = {
                    name: visible(own[-1].text) if own else None for name, own in steps.items()
                }
                jobs = {name: job.state for name, job in self.jobs.items()}
                return state | self.opened.versions() | {"jobs": jobs}
            if name == "overview":
                return view.overview(least)
            if name == "objects":
                return view.objects(given["category"], given["section"], least, count)
            if name == "list":
                return view.photos(given["list"], least, count)
            if name == "photos":
                known, details = view.index.numbers, bool(given.get("details"))
                own = (known[key] for key in given["keys"] if key in known)
                return {"photos": [view.photo(number, details) for number in own]}
        raise LookupError(name)

    def _job(self, name: str, given: dict[str, Any]) -> dict[str, Any]:
        with self._starting:
            if name == "stop":
                self.jobs["learn"].stop()
            elif name in self.jobs and self.jobs[name].state["running"]:
                raise InputError("that is under way already; wait for it to end")
            elif name == "learn":
                self.jobs[name] = Job(learn_again, self.opened.folder)
            else:
                own = str(given["format"]), float(given["least"]), bool(given["reviewed"])
                self.jobs[name] = Job(export_set, self.opened.folder, *own)
        return {}


def _with_headers(response: Response) -> Response:
    response.headers.update(HEADERS)
    return response
