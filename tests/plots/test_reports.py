"""The HTML report, and the plots in it."""

import base64
import io
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from commands import run_command
from matplotlib.figure import Figure
from planted import KINDS, QUICK, as_pairs, plant
from stored import DATA, photos_for

import pgmm
from pgmm import plots
from pgmm.detection.drawing import draw_objects
from pgmm.io.fonts import fonts_for
from pgmm.plots.parses import _Seen

HOSTILE = "<script>$\\frac{{$&\x1b\udcff語{:02}"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text.strip())

    def pictures(self, kind):
        return [base64.b64decode(link.split(",")[1]) for link in self.links if kind in link[:20]]

    def is_offline(self):
        return (
            all(link.startswith(("data:", "#")) for link in self.links) and "link" not in self.tags
        )


def test_a_grammars_report_has_every_section_and_needs_no_other_file(demo, tmp_path):
    photos = sorted(demo.folder.glob("test/*"))[:8]
    (tmp_path / "<b>$x^$.jpg").write_bytes(photos[0].read_bytes())
    (tmp_path / "bad.jpg").write_text("no photo")
    assert (
        run_command("report", demo.model, *photos, tmp_path, "-o", tmp_path / "r.html").exit_code
        == 0
    )
    page = Page((tmp_path / "r.html").read_text())
    assert {"Graph", "Shapes", "Parts", "Best and weakest parses", "Growth", "Scores"} <= {
        *page.texts
    }
    assert "9 of 10, with an object found in 5" in page.texts and page.is_offline()
    assert (len(page.pictures("svg")), len(page.pictures("jpeg"))) == (4, 1 + 5)
    assert "Parts and parses" in Page(pgmm.report(pgmm.load(demo.model))).texts


def test_a_nodes_patches_look_alike_at_any_pose_and_parses_are_ranked(demo):
    model, files = pgmm.load(demo.model), sorted(demo.folder.glob("test/*"))[:12]
    photos = [cv2.imread(str(path))[:, :: (-1) ** (n // 2), ::-1] for n, path in enumerate(files)]
    records = model.detect(photos, min_probability=0)
    columns = [
        axes.images[0].get_array() for axes in plots.patches(model, photos, records=records).axes
    ]
    likeness = np.corrcoef(np.reshape(columns, (4 * len(columns), -1)))
    same = np.equal(*np.indices(likeness.shape) // 4)
    assert likeness[same & (likeness < 0.9999)].mean() > 0.7 > 0.3 > likeness[~same].mean()
    reported = [number for number, record in enumerate(records) if record.probability >= 0.5]
    order = sorted(reported, key=lambda number: records[number].score)
    assert len(reported) < len(records)
    for which, number in ("worst", order[0]), ("best", order[-1]):
        first = plots.parses(model, photos, which, count=1, records=records).axes[0]
        assert first.get_title().startswith(f"#{number}\n")


@pytest.mark.parametrize("kind", KINDS)
def test_a_dyadic_report_keeps_labels_as_text(kind):
    pairs = as_pairs(plant(kind, columns=16).train, y=HOSTILE)
    model = KINDS[kind]("auto" if "sided" in kind else 3, max_components=4, **QUICK).fit(pairs)
    page = Page(pgmm.report(model, pairs, title="<i>&"))
    assert page.is_offline() and "<i>&" in page.texts and "i" not in page.tags
    assert page.tags.count("script") == 2  # the explorer's data and its code
    assert any(r"<script>$\frac{$&\x1b\udcff語" in text for text in page.texts)
    drawings = [*map(ElementTree.fromstring, page.pictures("svg"))]
    assert len(drawings) == 3 + (kind != "aspect") and ("Tree" in page.texts) == (
        kind == "hierarchical"
    )
    assert r"<script>$\frac" in "".join(drawings[0].itertext())


def test_the_matrix_shows_planted_blocks():
    model = pgmm.TwoSidedClustering(3, y_components=4, **QUICK).fit(
        plant("two-sided", length=400).train
    )
    shades = plots.matrix(model).axes[0].images[0].get_array().reshape(3, 20, 4, 10)
    assert shades.mean((1, 3)).std() > 2 * shades.std((1, 3)).mean()


@pytest.mark.filterwarnings("ignore::pgmm.PgmmWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_the_smallest_model_can_be_drawn_and_a_wrong_plot_is_refused(kind):
    model = KINDS[kind](1, **QUICK).fit(np.array([[0, 0], [0, 2]]))
    assert isinstance(plots.classes(model), Figure) and "Matrix" in pgmm.report(model)
    for plot, cause in (plots.shape, "needs a GrammarModel"), (plots.choice_of_k, "not chosen"):
        with pytest.raises(pgmm.InputError, match=cause):
            plot(model)


def test_a_report_of_objects_shows_each_categorys_reported_ones_and_promises_no_more(monkeypatch):
    model = pgmm.load(DATA / "guide-format-5.pgmm")
    monkeypatch.setattr(_Seen, "pixels", lambda _: np.zeros((160, 160, 3), "uint8"))
    page = Page(pgmm.report(model, photos := photos_for(model)))
    found = [each for record in model.detect(photos) for each in record.objects]
    counts = [sum(each.category == k for each in found) for k in range(model.n_categories_)]
    assert [text for text in page.texts if "reported in" in text] == [
        f"{count or 'None'} reported in these photos." for count in counts
    ]
    shown = [float(t.split()[1]) for t in page.texts if t.startswith(("Best: ", "Weakest: "))]
    assert len(shown) == sum(min(count, 6) for count in counts) > 0 and min(shown) >= 0.5
    assert not any("dashed line is the extent" in text for text in page.texts)
    assert b"No object" not in page.pictures("svg")[0]


def test_the_ring_marks_the_choice_and_the_star_the_best():
    model = pgmm.OneSidedClustering(**QUICK).fit(plant().train)
    model._fitted.record["curve"][-1]["perplexity"] = 1.0
    marks = {
        line.get_label(): line.get_xdata()[0] for line in plots.choice_of_k(model).axes[0].lines
    }
    assert (marks["Chosen"], marks["Best"]) == (3, 8)


@pytest.mark.filterwarnings("error:Glyph")
def test_a_name_is_drawn_by_a_font_that_has_it_and_never_as_boxes(demo, monkeypatch):
    def tagged(name):
        [record] = pgmm.load(demo.model).detect(
            photo := sorted(demo.folder.glob("test/*"))[0], min_probability=0
        )
        named = replace(record, objects=[replace(record.objects[0], name=name)])
        return draw_objects(cv2.imread(str(photo)), named)

    if not fonts_for("猫犬")[-1].lacks("猫犬"):
        assert (tagged("猫") != tagged("犬")).any() and (tagged("猫") != tagged(None)).any()
        model = pgmm.AspectModel(2, **QUICK).fit(plant().train).rename({0: "猫"})
        plots.classes(model).savefig(io.BytesIO())
    monkeypatch.setattr("pgmm.io.fonts._other_fonts", list)
    np.testing.assert_array_equal(tagged("猫"), tagged(None))
