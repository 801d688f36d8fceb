"""``pgmm review`` in a real browser."""

import json
import re
from pathlib import Path

import pytest
from browsing import browser_page
from commands import run_command
from playwright.sync_api import expect
from serving import serving

import pgmm
from pgmm.curation.store_file import holding
from pgmm.detection.found import read_found
from pgmm.labels.reading import read_labels

pytestmark = pytest.mark.slow
LONG = {"timeout": 240_000}


@pytest.fixture
def server(run):
    with serving(run) as served:
        yield served


@pytest.fixture
def page(server):
    with browser_page(served=True) as opened:
        yield visit(opened, server)


def visit(page, server):
    page.goto(server.address)
    page.locator("figure:focus").wait_for()
    return page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def said(page, text):
    expect(page.locator("#status")).to_contain_text(text)


def go(page, title, tiles=None):
    page.locator("nav button", has_text=title).click()
    expect(page.locator("#title")).to_contain_text(title)
    if tiles is not None:
        expect(page.locator("figure")).to_have_count(tiles)


def tile(page, photo):
    return page.locator(f'figure[data-photo="{photo}"]')


def answer(page, name):
    page.get_by_role("textbox", name="Category").fill(name)
    press(page, "Enter")


def name(page, text):
    page.get_by_label("Name", exact=True).fill(text)
    press(page, "Enter")


def on_screen(page, x, y):
    place = "([x, y]) => new DOMPoint(x, y).matrixTransform(canvas.getScreenCTM()).toJSON()"
    point = page.evaluate(place, [x, y])
    return point["x"], point["y"]


def drag(page, start, end):
    page.mouse.move(*on_screen(page, *start))
    page.mouse.down()
    page.mouse.move(*on_screen(page, *end), steps=3)
    page.mouse.up()


def saved(run):
    """Each label's photo, name and verdict, and its box, as any reader of labels sees them."""
    return [
        ("/".join(Path(e.image).parts[-2:]), e.name, not e.rejected, e.box)
        for e in read_labels(run / "labels.json")
        if e.box
    ]


def learn(page, wait=True):
    page.get_by_role("button", name="Learn again").click()
    page.locator("[data-job=learn][data-running=true]").wait_for()
    if wait:
        learnt(page)


def learnt(page):
    page.locator("[data-job=learn][data-running=false]").wait_for(**LONG)
    expect(page.locator("[data-job=learn]")).to_contain_text("Learnt again")
    page.get_by_role("button", name="Show them").click()


def exported(page, which):
    press(page, "Shift+E")
    page.get_by_label(which).check()
    page.locator("dialog").get_by_role("button", name="Export").click()
    (done := page.locator("[data-job=export][data-running=false]")).wait_for(**LONG)
    folder = Path(re.search(r"photos to (\S+)", done.inner_text())[1])
    done.get_by_role("button", name="Close").click()
    sources = json.loads((folder / "sources.json").read_text())
    names = (folder / "classes.txt").read_text().splitlines()
    return {
        digest: sorted(
            names[int(line.split()[0])]
            for line in (folder / "labels" / f"{Path(file).stem}.txt").read_text().splitlines()
        )
        for file, digest in sources.items()
    }


def test_three_rounds_keep_every_verdict_and_add_none(page, run, discovered):
    name(page, "cat")
    said(page, "Saved renaming category 0 to cat")
    tile(page, "0/3.png").get_by_label("Reject").click()
    tile(page, "0/4.png").get_by_label("Accept").click()
    go(page, "category 1", 10)
    name(page, "dog")
    tile(page, "1/2.png").get_by_label("Accept").click()
    go(page, "category 2", 7)
    page.get_by_role("button", name="Drop").click()
    said(page, "dropping")
    learn(page, wait=False)
    go(page, "dog", 9)  # review goes on meanwhile
    name(page, "hound")
    tile(page, "1/5.png").get_by_label("Reject").click()
    said(page, "rejecting hound in 5.png")
    assert page.locator("[data-job=learn][data-running=true]").count()
    learnt(page)
    expect(page.locator("nav .category")).to_have_text(["cat13", "hound9"])
    assert len(saved(run)) == 4
    records = read_found(run / "found.jsonl")
    assert sum(o.reviewed for r in records for o in r.objects) == 2
    assert sum(o.probability == 1 for r in records for o in r.objects) == 2

    page.locator("nav .dropped").click()  # a drop is taken back after a round
    page.get_by_role("button", name="Keep").click()
    expect(page.locator("nav .category").last).to_have_text(re.compile(r"category \d+7$"))
    name(page, "fox")
    go(page, "To label next", 32)
    press(page, "Enter")
    for _ in range(12):
        expect(page.locator("#photo-name")).to_contain_text(".png")
        shown = page.locator("#photo-name").inner_text()
        press(page, "c")
        expect(page.locator("#photo-name")).not_to_contain_text(shown)
    go(page, "Nothing found")
    tile(page, "empty.png").click()
    page.get_by_role("button", name="Empty").click()
    said(page, "empty.png")
    learn(page)
    page.reload()
    page.locator("#undo:enabled").click()
    said(page, "Undid marking empty.png empty")
    press(page, "Shift+Z")
    said(page, "Redid marking empty.png empty")
    go(page, "fox")
    page.locator("#sections").get_by_text("Typical").click()
    page.get_by_role("button", name="Accept the rest").click()
    said(page, "Saved accepting")
    learn(page)
    go(page, "Rounds")
    expect(page.locator("#rounds tr").first).to_have_text("Round 1Round 2Round 3")
    expect(page.locator("#rounds")).to_contain_text(re.compile(r"\d+%, \d+% of \d"))

    records = {"/".join(Path(r.image).parts[-2:]): r for r in read_found(run / "found.jsonl")}
    every, reviewed = exported(page, "All, with"), exported(page, "marked complete")
    assert reviewed.keys() == {r.digest for r in records.values() if r.complete}
    assert len(reviewed) == 13 and every[records["photos/empty.png"].digest] == []
    for photo, title, accepted, _ in saved(run):
        assert every.get(records[photo].digest, []) == [title] * accepted
        assert title == {"0": "cat", "1": "hound", "2": "fox"}[photo[0]]


def test_boxes_are_drawn_moved_resized_renamed_and_deleted(page, run, discovered):
    go(page, "Nothing found", 1)
    press(page, "Enter")
    expect(page.locator("#photo-name")).to_have_text("empty.png")
    drag(page, (20, 30), (60, 90))
    answer(page, "cat")  # with which "category 0" begins
    said(page, "drawing cat in")
    page.locator("#canvas .handle").first.wait_for()
    drag(page, (40, 60), (50, 55))
    drag(page, (70, 85), (100, 120))
    press(page, "+", "+")  # a side is found under zoom too
    drag(page, (30, 72.5), (36, 72))
    expect(page.locator("#undo")).to_have_attribute("title", re.compile("changing"))
    press(page, "0", "m")
    answer(page, "<b>hawk</b>")
    said(page, "to <b>hawk</b>")
    [(_, title, _, box)] = saved(run)
    assert title == "<b>hawk</b>" and box == pytest.approx((36, 25, 100, 120), abs=1)
    page.locator("#rows li", has_text="hawk").hover()
    expect(page.locator("#canvas .pointed")).to_have_count(1)
    press(page, "Delete")
    expect(page.locator("#rows li")).to_have_count(0)
    assert json.loads((run / "labels.json").read_text())["images"] == []

    go(page, "category 0", 14)  # a finding stays replaced, however far it is moved
    tile(page, "0/0.png").locator("svg").dblclick()
    page.locator("#canvas .handle").first.wait_for()
    x0, y0, x1, y1 = discovered.truth[0].box
    drag(page, ((x0 + x1) / 2, (y0 + y1) / 2), ((x0 + x1) / 2, (y0 + 100) % 160))
    said(page, "changing the box")
    page.reload()
    expect(page.locator("#rows li")).to_have_class(["accepted"])
    page.get_by_label("Doubtful").check()
    assert page.locator("#rows li").count() == page.locator("#canvas .box").count()
    page.get_by_label("Doubtful").uncheck()
    press(page, "ArrowDown", "Delete")
    expect(page.locator("#rows li")).to_have_class([re.compile("rejected")])
    press(page, "Escape")
    expect(page.locator("figure:focus, #photo:visible")).to_have_count(1)


def test_keys_judge_in_turn_and_nothing_acts_unasked(page, run):
    photos = [each.get_attribute("data-photo") for each in page.locator("figure").all()]
    press(page, *"aaxa")
    expect(page.locator("figure:focus")).to_have_attribute("data-photo", photos[4])
    press(page, "Shift+ArrowRight", "Shift+ArrowRight", "m")
    press(page, "ArrowDown", "ArrowDown")  # in the question, where they choose nothing
    page.get_by_role("button", name="category 1", exact=True).click()
    said(page, "moving 3 objects to category 1")
    expect(page.locator("figure:focus")).to_have_attribute("data-photo", photos[7])
    tile(page, photos[9]).get_by_label("Reject").dblclick(delay=150)
    tile(page, photos[10]).focus()
    press(page, "x", "Shift+A")
    said(page, "accepting 5 objects")
    verdicts = {photo: (title[-1], accepted) for photo, title, accepted, _ in saved(run)}
    expected = [("1" if 4 <= n < 7 else "0", n not in (2, 9, 10)) for n in range(14)]
    assert [verdicts[photo] for photo in photos] == expected
    press(page, "?")
    expect(page.locator("dialog")).to_contain_text("Undo or redo")
    press(page, "Escape")
    page.get_by_role("button", name="Rejected 3").click()
    expect(page.locator("figure.rejected")).to_have_count(3)
    press(page, "u")
    page.get_by_role("button", name="Rejected 2").wait_for()

    page.get_by_label("Name", exact=True).fill("cat")  # and no Enter
    go(page, "category 1")
    page.get_by_label("Name", exact=True).fill("dog")
    page.reload()
    expect(page.locator("nav .category")).to_have_text(["cat9", "dog13", "category 27"])
    go(page, "category 2")
    name(page, "dog")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("nav .category")).to_have_count(3)
    name(page, "dog")
    page.get_by_role("button", name="Merge", exact=True).click()
    expect(page.locator("nav .category")).to_have_text(["cat9", "dog20"])
    page.get_by_role("button", name="Separate").click()
    expect(page.locator("nav .category")).to_have_count(3)
    page.get_by_role("button", name="Drop").click()
    expect(page.locator("nav .dropped")).to_have_count(1)
    go(page, "category 2")
    page.get_by_role("button", name="Merge into").click()
    expect(page.locator("dialog button")).to_have_text(["cat", "Cancel"])


def test_no_verdict_falls_on_the_photo_that_is_being_left(page, run):
    press(page, "Enter")
    page.locator("#canvas .box").first.wait_for()
    shown = page.locator("#photo-name").inner_text()
    with holding(run):  # as while a round is written
        press(page, "ArrowRight", "e", "c", "x")
    expect(page.locator("#photo-name")).not_to_have_text(shown)
    press(page, "a")
    said(page, "accepting")
    assert [own[0] != shown for own in saved(run)] == [True]


def test_the_rest_that_is_accepted_is_only_what_was_in_view(server, run):
    with browser_page(served=True) as page:
        page.set_viewport_size({"width": 400, "height": 600})
        visit(page, server).screenshot()  # which waits until it is drawn
        press(page, "Shift+A")
        said(page, "Saved accepting")
        assert 1 < len(saved(run)) < 10
        expect(page.locator("figure").last).to_have_class("tile ")


def test_two_tabs_a_command_and_a_killed_server_lose_nothing(page, server, run):
    other = visit(page.context.new_page(), server)
    tile(page, "0/1.png").get_by_label("Reject").click()
    tile(other, "0/2.png").get_by_label("Accept").click()
    expect(tile(other, "0/1.png")).to_have_class("tile rejected")
    expect(tile(page, "0/2.png")).to_have_class("tile accepted")
    edit = "--name", "0=cat", "--drop", 1
    assert "have followed" in run_command("categories", run / "model.pgmm", *edit).stderr
    expect(page.locator("#title")).to_have_text("cat")
    expect(page.locator("nav .dropped")).to_have_text(re.compile("10$"))
    tile(page, "0/5.png").get_by_label("Accept").click()
    said(page, "accepting cat in 5.png")
    learn(page, wait=False)
    before = (run / "found.jsonl").read_bytes()
    server.process.kill()
    tile(page, "0/6.png").get_by_label("Accept").click()
    expect(page.locator("#alert")).to_contain_text("Your last 1 edit could not be saved")
    expect(tile(page, "0/6.png")).to_have_class("tile ")
    with serving(run) as again:
        visit(page, again)
        expect(page.locator("#sections button").nth(2)).to_have_text("Accepted 2")
        learn(page, wait=False)
        page.get_by_role("button", name="Stop").click()
        expect(page.locator("[data-job=learn]")).to_contain_text("nothing is lost: it was stopped")
        press(page, "z", "z")
        said(page, "Undid the edit by pgmm categories")
        expect(page.locator("nav .category")).to_have_count(3)
        press(page, "Shift+Z", "Shift+Z")
        said(page, "Redid accepting")
    assert (run / "found.jsonl").read_bytes() == before
    assert [own[:3] for own in sorted(saved(run))] == [
        (f"0/{n}.png", "cat", n > 1) for n in (1, 2, 5)
    ]
    assert pgmm.export(run / "found.jsonl", run / "set")["objects"] == 13


@pytest.mark.parametrize("width", [360, 800])
def test_a_small_dark_window_needs_no_scrolling_sideways(page, width):
    page.set_viewport_size({"width": width, "height": 560})
    page.emulate_media(color_scheme="dark")
    name(page, "w" * 200)
    said(page, "renaming")
    wider = "[document.documentElement, list, photo].some(e => e.scrollWidth > e.clientWidth)"
    assert not page.evaluate(wider)
    press(page, "Enter")
    page.locator("#canvas .box").first.wait_for()
    assert not page.evaluate(wider) and page.locator("#canvas").bounding_box()["height"] > 100
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(255, 255, 255)"
