"""Who the review server answers, and what it makes of bad requests and bad folders."""

import io
import json
import socket
import stat
import time
from urllib.parse import urlencode, urlsplit

import pytest
from commands import run_command
from interruptions import visible
from PIL import Image
from serving import serving

pytestmark = pytest.mark.slow

DROP = {"action": "drop", "with": {"category": 1, "dropped": True}}


def picture(server, photo, area="0,0,160,80"):
    return f"/picture?{server.query}&" + urlencode({"photo": photo, "area": area, "side": 40})


def test_nothing_is_read_or_changed_without_the_token_or_from_elsewhere(run, discovered):
    before, digest = visible(run), discovered.run.records[0].digest
    with serving(run) as server:
        requests = [(f"/?{server.query}", None), (picture(server, digest), None)]
        requests += [
            (f"/ask/{name}?{server.query}", DROP) for name in ("overview", "edit", "learn")
        ]
        for path, body in requests:
            for other in "", "token=", "token=%C3%A9", server.query[:-1], "ticket=":
                assert server.request(path.replace(server.query, other), body)[0] == 403
            for header in (
                {"Host": f"pgmm.invalid:{server.port}"},
                {"Origin": "http://pgmm.invalid"},
                {"Origin": f"http://127.0.0.1:{server.port + 1}"},
                {"Origin": "null"},
            ):
                assert server.request(path, body, **header)[0] == 403
        assert visible(run) == before and server.ask("state")["jobs"] == {}
        status, content = server.request(picture(server, digest))
        assert status == 200 and Image.open(io.BytesIO(content)).size == (40, 20)
        for photo in discovered.truth[0].image, "../run/model.pgmm", "0":
            assert server.request(picture(server, photo))[0] == 404
        assert server.request(picture(server, digest, "500,0,600,9"))[0] == 404
        assert server.request(f"/labels.json?{server.query}")[0] == 404
        assert "dropping" in server.ask("edit", **DROP)["said"]


def test_a_bad_edit_gets_a_message_and_changes_nothing(run, discovered):
    photo, before = discovered.run.records[0].digest, visible(run)
    good = {"photo": photo, "box": [1, 1, 9, 9], "category": 1}
    with serving(run) as server:
        for action, given, cause in [
            ("draw", {"photo": photo, "box": [5, 5, 5.2, 90], "name": "a"}, "less than a pixel"),
            ("draw", {"photo": photo, "box": [1, 1, float("nan"), 9], "name": "a"}, "four numbers"),
            ("draw", {"photo": "other", "box": [1, 1, 9, 9], "name": "a"}, "no longer in the run"),
            ("accept", {"items": [good, good | {"category": 99}]}, "does not fit"),
            ("accept", {"items": [good | {"box": "abcd"}]}, "does not fit"),
            ("rename", {"category": 1, "name": " "}, "is empty"),
            ("rename", {"category": 1, "name": "category 7"}, "without a name"),
            ("rename", {"category": 1, "name": "w" * 201}, "at most 200"),
            ("_judge", {}, "does not fit"),
        ]:
            assert cause in server.ask("edit", action=action, **{"with": given})["error"], action
        assert server.ask("edit", action="undo") == {"said": "There is nothing to undo."}
    assert visible(run) == before


def test_the_browser_is_opened_with_a_ticket_that_serves_once(run, tmp_path):
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/address\n')
    browser.chmod(stat.S_IRWXU)
    with serving(run, "--port", "0", BROWSER=str(browser)) as server:
        given, deadline = tmp_path / "address", time.monotonic() + 60
        while not (given.exists() and given.read_text()) and time.monotonic() < deadline:
            time.sleep(0.05)
        query = urlsplit(given.read_text().strip()).query
        assert server.query.partition("=")[2] not in query
        assert [server.request(f"/?{query}")[0] for _ in range(2)] == [302, 403]


def test_what_cannot_be_reviewed_is_refused_by_name(run, tmp_path):
    def refusal(*arguments):
        said = run_command("review", *arguments, "--no-browser")
        assert said.exit_code == 2
        return said.stderr

    assert "holds no found.jsonl" in refusal(tmp_path / "none") and not (tmp_path / "none").exists()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot be used" in refusal(run, "--port", taken.getsockname()[1])
    for content, cause in [
        ('{"images": [], "annotations": []}', "is not from pgmm's page"),
        ('{"rejections": [], "pgmm": {"format": 3}}', "newer pgmm"),
        (json.dumps({"rejections": [], "pgmm": {"format": 2}}), "is missing"),
        ('{"rejections": [', "mend it"),
    ]:
        (run / "labels.json").write_text(content)
        assert cause in refusal(run) and (run / "labels.json").read_text() == content
