"""The report in a real browser, opened from disk."""

import shutil
from dataclasses import replace

import pytest
from browsing import browser_page
from playwright.sync_api import expect

import pgmm

pytestmark = pytest.mark.slow


@pytest.fixture
def page():
    with browser_page() as opened:
        yield opened


def test_the_slider_the_parts_and_the_large_view_and_nothing_that_edits(page, discovered, tmp_path):
    records = discovered.run.records
    weak = [
        replace(r, objects=[], doubtful=[replace(r.objects[0], probability=0.3)])
        for r in records[:4]
    ]
    pgmm.gallery([*weak, *records[4:]], path := tmp_path / "page.html")
    page.goto(path.as_uri())
    listed = page.locator("nav button")
    expect(listed).to_have_text(
        [
            "All photos32",
            "Complete0",
            "Nothing found5",
            "category 010",
            "category 110",
            "category 27",
        ]
    )
    expect(page.locator("figure")).to_have_count(10)
    page.locator("#least").fill("0.25")
    expect(page.locator("figure")).to_have_count(14)
    expect(listed.nth(2)).to_have_text("Nothing found1")
    page.get_by_role("button", name="Doubtful").click()
    expect(page.locator("figcaption span").nth(3)).to_have_text("0.30")
    page.locator("figure > svg").first.click()
    page.locator('#canvas image[opacity="1"]').wait_for()  # the original, from disk
    page.get_by_label("Masks").check(), page.get_by_role("checkbox", name="Parts").check()
    shapes = [page.locator(f"#canvas {shape}").count() for shape in ("rect", "polygon", "circle")]
    assert shapes == [1, 1, 6]
    page.keyboard.press("x")
    assert not page.locator(".rejected, .editing:visible").count()
    page.keyboard.press("Escape")
    page.locator("#sections").get_by_text("Parts").click()
    expect(page.locator(".parts svg")).to_have_count(6 * 4)


def test_names_and_paths_stay_text_and_5000_photos_make_a_small_page(page, discovered, tmp_path):
    attack = '</script><img src=x onerror="throw 1"><!--'
    photo = tmp_path / '"><img src=x onerror=throw 1> #?.png'
    shutil.copy(discovered.truth[0].image, photo)
    first = discovered.run.records[0]
    found = replace(first.objects[0], name=attack, mask=None)
    record = replace(first, image=str(photo), names=[attack], categories=[1], objects=[found])
    others = [replace(record, digest=None, image=f"{tmp_path}/{n}.png") for n in range(4999)]
    with pytest.warns(pgmm.PgmmWarning, match="4999 photos are lost"):
        unread = pgmm.Detection(attack, error=attack)
        pgmm.gallery([record, *others, unread], path := tmp_path / "page.html")
    assert str(tmp_path) not in path.read_text()
    page.goto(path.as_uri())
    expect(page.locator("#title")).to_have_text(attack)
    expect(page.locator("nav button").last).to_have_text(f"{attack}5,000")
    assert page.locator("*").count() < 1000 and page.locator("figure").count() == 60
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("figure")).to_have_count(120)
    page.locator("figure > svg").first.click()
    page.locator('#canvas image[opacity="1"]').wait_for()
    assert page.locator("#photo-name").inner_text() == photo.name
    page.get_by_role("button", name="Nothing found").click()
    expect(page.locator("main")).to_contain_text(attack)
    assert page.locator("img").count() == 0
