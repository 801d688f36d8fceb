"""The report in a real browser, opened from disk."""

import json
import shutil
from dataclasses import replace

import pytest
from browsing import browser_page
from painted import discover

import pgmm

pytestmark = pytest.mark.slow


@pytest.fixture
def page():
    with browser_page() as opened:
        yield opened


def listed(page):
    return [" ".join(text.split()) for text in page.locator("nav button").all_inner_texts()]


def choose(page, within, label, option):
    (chooser := within.get_by_label(label, exact=True)).focus()
    chooser.select_option(label=option)


def rename(page, name):
    page.get_by_label("Name", exact=True).fill(name)
    page.keyboard.press("Enter")


def test_a_category_is_named_and_corrected_and_a_new_run_obeys(page, discovered, tmp_path):
    """Cats and dogs were made one category. Three dogs are moved out, and the foxes dropped."""
    run = discover(discovered.photos, tmp_path / "first")
    run.model.edit_categories(merge=[(0, 1)])
    pgmm.gallery(run.model.detect(discovered.photos, masks=True), path := tmp_path / "page.html")
    page.goto(path.as_uri())
    assert listed(page) == ["category 0 24", "category 1 7", "Nothing found 1"]
    rename(page, "cat")
    for number in range(10):
        tile = page.locator(f'[aria-label=Typical] [data-photo$="/1/{number}.png"]')
        if not number:
            page.once("dialog", lambda dialog: dialog.accept("dog"))
        choose(page, tile, "Move", "dog" if number else "A new category…")
    page.locator('[aria-label=Typical] [data-photo$="/0/3.png"]').get_by_label("Reject").click()
    page.locator("nav button").nth(1).click()
    page.get_by_role("button", name="Drop").click()
    page.reload()
    assert listed(page) == ["cat 13", "category 1 7", "dog 10", "Nothing found 9"]
    with page.expect_download() as download:
        page.get_by_role("button", name="Save labels").click()
    download.value.save_as(labels := tmp_path / "labels.json")

    second = discover(discovered.photos, tmp_path / "second", labels=labels)
    assert second.model.category_names_ == ["cat", "dog"]
    found = {r.image: [each.name for each in r.objects] for r in second.records}
    unaided = {
        r.image: [each.name for each in r.objects] for r in second.model.detect(discovered.photos)
    }
    for truth in discovered.truth:
        refused = truth.name == "fox" or truth.image.endswith("/0/3.png")
        assert found[truth.image] == ([] if refused else [truth.name])
        assert unaided[truth.image] == found[truth.image] or truth.image.endswith("/0/3.png")

    page.goto((second.folder / "report.html").as_uri())  # a further round keeps all of the first
    rename(page, "tabby")
    with page.expect_download() as download:
        page.get_by_role("button", name="Save labels").click()
    download.value.save_as(labels)
    third = discover(discovered.photos, tmp_path / "third", labels=labels, start=second.model)
    renamed = {
        image: [name.replace("cat", "tabby") for name in own] for image, own in found.items()
    }
    assert {r.image: [each.name for each in r.objects] for r in third.records} == renamed


def test_the_slider_the_large_view_a_merge_and_undo(page, discovered, tmp_path):
    records = discovered.run.records
    weak = [replace(r, objects=[replace(r.objects[0], probability=0.3)]) for r in records[:4]]
    pgmm.gallery([*weak, *records[4:]], path := tmp_path / "page.html")
    page.goto(path.as_uri())
    assert listed(page)[::3] == ["category 0 10", "Nothing found 5"]
    assert page.locator("[aria-label=Doubtful] figure").count() == 4
    assert page.locator("[aria-label=Parts] svg").count() == 6 * 4
    page.locator("#least").fill("0.25")
    assert listed(page)[::3] == ["category 0 14", "Nothing found 1"]
    page.locator("figure > button").first.click()
    page.locator('dialog image[opacity="1"]').wait_for()  # the original, from disk
    page.get_by_role("checkbox", name="Parts").check()
    assert [page.locator(f"dialog {shape}").count() for shape in ("rect", "polygon", "circle")] == [
        1,
        1,
        6,
    ]
    page.keyboard.press("Escape")
    choose(page, page, "Merge into", "category 2")
    assert listed(page) == ["category 1 10", "category 2 21", "Nothing found 1"]
    page.get_by_role("button", name="Undo").click()
    assert len(listed(page)) == 4


def test_names_and_paths_stay_text_and_5000_photos_make_a_small_page(page, discovered, tmp_path):
    attack = '</script><img src=x onerror="throw 1"><!--'
    shutil.copy(
        discovered.truth[0].image, photo := tmp_path / '"><img src=x onerror=throw 1> #?.png'
    )
    first = discovered.run.records[0]
    record = replace(
        first,
        image=str(photo),
        names=[attack],
        categories=[1],
        objects=[replace(first.objects[0], name=attack, mask=None)],
    )
    pgmm.gallery(
        [record] * 5000 + [pgmm.Detection(attack, error=attack)], path := tmp_path / "page.html"
    )
    page.goto(path.as_uri())
    assert page.locator("h2").inner_text() == attack and listed(page)[0].endswith(" 5000")
    assert page.locator("*").count() < 1000 and page.locator("figure").count() == 24
    page.get_by_role("button", name="Show more").click()
    page.locator("figure > button").nth(60).click()
    page.locator('dialog image[opacity="1"]').wait_for()
    assert page.locator("#view-path").inner_text() == str(photo)
    page.keyboard.press("Escape")
    rename(page, "__proto__")
    with page.expect_download() as download:
        page.get_by_role("button", name="Save labels").click()
    saved = json.loads(download.value.path().read_text())
    assert (
        saved["images"][0]["file_name"] == str(photo)
        and saved["categories"][0]["name"] == "__proto__"
    )
    page.locator("nav button").last.click()
    assert attack in page.locator("main").inner_text() and page.locator("img").count() == 0
