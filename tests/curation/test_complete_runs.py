"""Which labels are complete, and what ``discover`` does with such photos from run to run."""

import json
from dataclasses import replace

import pytest
from commands import run_command
from painted import album, discover
from paths import DATA

import pgmm
from pgmm.cli.curation import print_discovery
from pgmm.features.extraction import list_sources
from pgmm.labels.placing import place_labels
from pgmm.labels.reading import read_labels


@pytest.mark.parametrize("format", ["coco", "voc", "yolo"])
def test_the_formats_of_data_sets_are_complete_unless_they_are_said_not_to_be(
    format, discovered, tmp_path
):
    pgmm.export(discovered.run.records, tmp_path / "set", format)
    assert {each.complete for each in read_labels(tmp_path / "set")} == {True}
    assert {each.complete for each in read_labels(tmp_path / "set", complete=False)} == {False}


def test_a_table_the_pages_file_and_a_photo_with_an_unboxed_name_are_partial(discovered, tmp_path):
    (tmp_path / "a.csv").write_text("image,label,x0,y0,x1,y1\na.png,cat,1,1,9,9\n")
    for given in tmp_path / "a.csv", DATA / "run-format-1/labels.json", discovered.truth:
        assert {each.complete for each in read_labels(given)} == {False}
    first, second = discovered.truth[:2]
    labels = read_labels([first, replace(first, name="dog", box=None), second], complete=True)
    placed = place_labels(labels, list_sources([first.image, second.image]))
    assert [[each.complete for each in own] for own in placed.values()] == [[False] * 2, [True]]


@pytest.mark.parametrize(
    ("file", "options", "said"),
    [
        ("a.csv", (), "taken as partial"),
        ("a.json", (), "taken as complete"),
        ("a.csv", ["--complete"], None),
    ],
)
def test_the_command_says_what_it_assumed(file, options, said, tmp_path):
    (tmp_path / "a.csv").write_text("image,label\nabsent.png,cat\n")
    coco = {"images": [{"id": 1, "file_name": "absent.png"}], "annotations": [], "categories": []}
    (tmp_path / "a.json").write_text(json.dumps(coco))
    album(tmp_path / "photos", [1])
    given = tmp_path / "photos", "-o", tmp_path / "out", "--labels", tmp_path / file, *options
    told = run_command("discover", *given).stderr
    assert said in told if said else "taken as" not in told


@pytest.mark.slow
def test_complete_photos_come_back_with_their_own_boxes_and_stay_complete(tmp_path, capsys):
    truth, photos, folder = (
        album(tmp_path / "photos", (8, 8)),
        tmp_path / "photos",
        tmp_path / "out",
    )
    given = [*truth[:5], *truth[8:13], pgmm.Label(truth[5].image, None)]  # its cat is passed over

    def check(run):
        by_photo = {record.image: record for record in run.records}
        assert sum(record.complete for record in run.records) == 11
        for label in given:
            record = by_photo[label.image]
            listed = [(each.name, each.box) for each in record.objects + record.doubtful]
            assert listed == [(label.name, label.box)] * bool(label.name)
        assert [by_photo[each.image].objects[0].name for each in truth[13:]] == ["dog"] * 3
        assert run.model.summary()["held_out"]["photos"] == 3

    check(run := discover(photos, folder, labels=given, complete=True))
    print_discovery(run)
    said = capsys.readouterr().out
    assert "besides the 10 that you boxed" in said and "Precision     Recall" in said
    assert "Best and weakest parses" in pgmm.report(run.model, photos)
    check(discover(photos, folder))
    check(discover(photos, folder, labels=given[:2]))  # as the page saves them again
    partial = discover(photos, folder, complete=False)
    assert partial.model.summary()["photos"] == 17 and not any(r.complete for r in partial.records)


@pytest.mark.slow
def test_corrections_go_on_from_the_folders_model_and_keep_its_numbers(tmp_path):
    truth, steps = album(tmp_path / "photos", (14, 10, 7)), []

    def run(**arguments):
        def count(stage, done, total):
            steps[-1] += stage == "Training the guide"

        steps.append(0)
        return discover(tmp_path / "photos", tmp_path / "out", progress=count, **arguments)

    first = run()
    again = run(labels=[replace(truth[-1], name="fox")])
    assert again.model.category_names_ == ["category 0", "category 1", "fox"]
    assert 0 < steps[1] < steps[0] / 3
    categories = [[[o.category for o in r.objects] for r in own.records] for own in (first, again)]
    assert categories[0] == categories[1]
