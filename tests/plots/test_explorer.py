"""The topic explorer in a real browser."""

import re
import warnings

import numpy as np
import pytest
from browsing import browser_page
from corpus import corpus
from planted import KINDS, QUICK, as_pairs, plant

import pgmm
from pgmm import plots

ATTACK = '</script><img src=x onerror="throw 1">'


def test_search_the_slider_the_map_and_typical_texts(tmp_path):
    frame = corpus().assign(body=lambda f: ATTACK + f["body"], id=lambda f: "<i>" + f["id"])
    pgmm.AspectModel(4, text=pgmm.Text("body", max_df=1), **QUICK).fit(frame).save(tmp_path / "m")
    pgmm.report(model := pgmm.load(tmp_path / "m"), frame, path := tmp_path / "r.html")
    with browser_page() as page:
        page.goto(path.as_uri())
        page.get_by_label("Search the words").fill("GÈNEK")
        assert page.locator("#chosen").inner_text().startswith(f"Cluster {model.predict()[1]}:")
        for text in page.locator("#typical li").all_inner_texts():
            assert text.startswith("<i>d") and ATTACK in text and "gène" in text
        assert (
            page.locator("#typical li").count() == 8
            and not page.locator("#explorer img, i").count()
        )
        own, usual = model.components_[model.predict()[1]], model.joint().sum().to_numpy()
        for weight, scores in (1, own), (0, own / usual):
            page.locator("#relevance").fill(str(weight))
            shown = model.y_labels_.get_indexer(page.locator("#words button").all_inner_texts())
            np.testing.assert_allclose(scores[shown], np.sort(scores)[::-1][:20], rtol=1e-3)
        page.get_by_label("Search the words").fill("zzz")
        assert "is not among" in page.locator("#matches").inner_text()
        page.locator(f'#map [data-class="{model.predict()[2]}"] circle').click()
        assert page.locator("#words button").first.inner_text().startswith("goal")


def test_a_hierarchy_is_a_tree_whose_nodes_can_be_chosen(tmp_path):
    model = pgmm.HierarchicalClustering(3, **QUICK).fit(as_pairs(plant("hierarchical").train))
    pgmm.report(model, None, path := tmp_path / "r.html")
    with browser_page() as page:
        page.goto(path.as_uri())
        for node, parent in enumerate(model.program_.parents):
            above = "#topics" if parent < 0 else f'#topics [data-class="{parent}"] +'
            page.locator(f'{above} {">" * (parent < 0)} ul > li > [data-class="{node}"]').click()
            assert page.locator("#chosen").inner_text().startswith(f"Cluster {node}:")


def opened(page, model, tmp_path, data=None):
    pgmm.report(model, data, path := tmp_path / "r.html")
    page.goto(path.as_uri())


def chosen(page):
    return int(page.locator("#topics [aria-current]").get_attribute("data-class"))


def shop():
    """Most baskets are short, and the few long ones hold most of the items."""
    long = [
        "Whole Milk",
        "crème fraîche",
        "STRASSE",
        "\uff54\uff45\uff41",
        "rolls/buns",
        "οδός",
        "jam",
        "egg",
    ]
    baskets = [["beer", "theatre snack"]] * 60 + [long] * 30
    return pgmm.OneSidedClustering(2, baskets=True, **QUICK).fit(baskets)


def test_sizes_are_of_baskets_and_of_items_and_say_so(tmp_path):
    with browser_page() as page:
        opened(page, model := shop(), tmp_path)
        short = model.predict()[0]
        assert chosen(page) == short
        assert (
            page.locator("#sizes").inner_text().startswith("67% of the baskets, 33% of the items")
        )
        radii = [
            float(page.locator(f'#map [data-class="{k}"] circle').get_attribute("r"))
            for k in (short, 1 - short)
        ]
        assert (radii[0] / radii[1]) ** 2 == pytest.approx(2, rel=0.02)
        assert not re.search(r"\b(class|classes|rows|words)\b", page.inner_text("body"), re.I)


def test_search_passes_over_case_accents_forms_and_punctuation_and_never_guesses(tmp_path):
    found = {
        "whole  milk!": ["Whole Milk"],
        "CREME FRAICHE": ["crème fraîche"],
        "cre\u0300me-frai\u0302che": ["crème fraîche"],
        "Straße": ["STRASSE"],
        "tea": ["\uff54\uff45\uff41"],
        "ΟΔΟΣ": ["οδός"],
        "ja\xadm's": ["jam"],
        "egg, rolls buns": ["egg", "rolls/buns"],
    }
    with browser_page() as page:
        opened(page, model := shop(), tmp_path)
        for typed, items in found.items():
            page.fill("#search", "beer")
            page.fill("#search", typed)
            assert page.locator("#matches strong").all_inner_texts() == items
            assert chosen(page) == model.predict()[-1]
        page.fill("#search", "the")
        assert chosen(page) == model.predict()[-1] and "is not among" in page.inner_text("#matches")
        page.locator("#matches").get_by_role("button", name="theatre snack").click()
        assert chosen(page) == model.predict()[0]


def test_the_two_sided_page_lists_its_clusters_of_items_and_counts_each_items_own(tmp_path):
    table = plant("two-sided").train.copy()
    model = pgmm.TwoSidedClustering(3, y_components=2, **QUICK).fit(as_pairs(table))
    memberships, counts = model.predict_proba(), model.dyads_.dense().numpy()
    with browser_page() as page:
        opened(page, model, tmp_path)
        assert page.get_by_role("heading", name="Clusters of items", exact=True).count() == 1
        assert page.locator("#blocks button").count() >= 8
        for y in range(5):
            page.fill("#search", model.y_labels_[y])
            share = re.search(r"\((\d+)%\)", page.locator("#matches button").first.inner_text())[1]
            own = counts[:, y] @ memberships / counts[:, y].sum()
            assert int(share) == pytest.approx(100 * own.max(), abs=1)
    axes = plots.matrix(model).axes[0]
    assert (len(axes.get_yticklabels()), len(axes.get_xticklabels())) == (3, 2)
    assert model.names_[0].split(", ")[0] in axes.get_yticklabels()[0].get_text()


@pytest.mark.parametrize("words", [("مرحبا", "بالعالم"), ("שלום", "עולמות")])
def test_right_to_left_text_keeps_its_order_around_a_latin_word(words, tmp_path):
    text = f"iPod {words[0]} {words[1]}\u200f Donau\xaddampf {words[0]} {words[1]}"
    model = pgmm.AspectModel(1, text=True, **QUICK).fit(texts := [text] * 3)
    left_of = """(element, word) => {
      const node = element.firstChild, range = document.createRange();
      range.setStart(node, node.data.indexOf(word));
      range.setEnd(node, node.data.indexOf(word) + word.length);
      return range.getBoundingClientRect().left;
    }"""
    with browser_page() as page:
        opened(page, model.rename({0: text[:20]}), tmp_path, texts)
        for place in "#typical li div", "#chosen bdi bdi", "td bdi[dir=rtl] bdi":
            first, second = (
                page.locator(place).first.evaluate(left_of, w) for w in ("iPod", words[0])
            )
            assert first > second, place
        assert "\\" not in page.inner_text("body") and "Donaudampf" in page.inner_text("#typical")


@pytest.mark.parametrize("kind", KINDS)
def test_each_page_suits_a_phone_the_dark_and_a_keyboard_and_each_circle_takes_its_click(
    kind, tmp_path
):
    pairs = as_pairs(plant(kind).train, y="a_very_long_label_without_any_space_in_it_{:02}")
    with warnings.catch_warnings(action="ignore"):  # that some are copies, which lie together
        model = KINDS[kind](9, **QUICK).fit(pairs)
    with browser_page() as page:
        page.set_viewport_size({"width": 320, "height": 700})
        page.emulate_media(color_scheme="dark")
        opened(page, model, tmp_path)
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        paper, ink = (
            page.evaluate(f"getComputedStyle(document.body).{name}.match(/\\d+/)[0]")
            for name in ("backgroundColor", "color")
        )
        assert int(paper) < 60 and int(ink) > 200
        tree, word = (page.locator(each).first.bounding_box() for each in ("#topics", "#words li"))
        assert word["y"] + word["height"] - tree["y"] < 700
        for number in range(len(model.names_)):
            page.locator(f'#map [data-class="{number}"] circle').click()
            assert chosen(page) == number
        for button in "#words button", "#matches button", "#topics button":
            page.locator(button).last.focus()
            page.keyboard.press("Enter")
            assert page.evaluate("document.activeElement.matches('#explorer :is(button, input)')")
