"""The topic explorer in a real browser."""

import numpy as np
from browsing import browser_page
from corpus import corpus
from planted import QUICK, as_pairs, plant

import pgmm

ATTACK = '</script><img src=x onerror="throw 1">'


def test_search_the_slider_the_map_and_typical_texts(tmp_path):
    frame = corpus().assign(body=lambda f: ATTACK + f["body"], id=lambda f: "<i>" + f["id"])
    pgmm.AspectModel(4, text=pgmm.Text("body", max_df=1), **QUICK).fit(frame).save(tmp_path / "m")
    pgmm.report(model := pgmm.load(tmp_path / "m"), frame, path := tmp_path / "r.html")
    with browser_page() as page:
        page.goto(path.as_uri())
        page.get_by_label("Search for a word").fill("GÈNEK")
        assert page.locator("#chosen").inner_text().startswith(f"Class {model.predict()[1]}:")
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
        page.get_by_label("Search for a word").fill("zzz")
        assert "No word" in page.locator("#matches").inner_text()
        page.locator(f'#map [data-class="{model.predict()[2]}"] circle').dispatch_event("click")
        assert page.locator("#words button").first.inner_text().startswith("goal")


def test_a_hierarchy_is_a_tree_whose_nodes_can_be_chosen(tmp_path):
    model = pgmm.HierarchicalClustering(3, **QUICK).fit(as_pairs(plant("hierarchical").train))
    pgmm.report(model, None, path := tmp_path / "r.html")
    with browser_page() as page:
        page.goto(path.as_uri())
        for node, parent in enumerate(model.program_.parents):
            above = "#topics" if parent < 0 else f'#topics [data-class="{parent}"] +'
            page.locator(f'{above} {">" * (parent < 0)} ul > li > [data-class="{node}"]').click()
            assert page.locator("#chosen").inner_text().startswith(f"Class {node}:")
