"""Photos as people have them, each against the clean file."""

import io
import os
import shutil
import struct
import sys

import cv2
import numpy as np
import pytest
from commands import lines, run_command
from PIL import Image

import pgmm
from pgmm.demo import Composer
from pgmm.detection.drawing import Gallery
from pgmm.detection.evaluation import intersection_over_union
from pgmm.features import KadirBradySift
from pgmm.features.extraction import list_sources
from pgmm.features.images.decoding import decode
from pgmm.features.photo_set import PhotoSet

PIXELS = Composer(5).scene(True).pixels
GREY = cv2.cvtColor(PIXELS, cv2.COLOR_RGB2GRAY)
ORIENTATION = 274  # an EXIF tag
STORED = {  # what a camera stores under each orientation, by the EXIF standard
    1: PIXELS,
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.transpose(1, 0, 2),
    6: np.rot90(PIXELS),
    7: PIXELS[::-1, ::-1].transpose(1, 0, 2),
    8: np.rot90(PIXELS, -1),
}


def saved(pixels, kind, mode=None, **options):
    image, file = Image.fromarray(np.ascontiguousarray(pixels)), io.BytesIO()
    if kind == "HEIF":
        pytest.importorskip("pillow_heif").register_heif_opener()
    (image.quantize() if mode == "P" else image.convert(mode or image.mode)).save(
        file, kind, **options
    )
    return file.getvalue()


def deep(pixels, bits, suffix):
    values = np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16)
    return cv2.imencode(suffix, values[..., ::-1] if values.ndim == 3 else values)[1].tobytes()


FORMS = {
    "photo.JPG": lambda: saved(PIXELS, "JPEG", quality=95, progressive=True),
    "photo.webp": lambda: saved(PIXELS, "WEBP", quality=95),
    "photo.TIF": lambda: saved(PIXELS, "TIFF", compression="tiff_lzw"),
    "photo.bmp": lambda: saved(PIXELS, "BMP"),
    "photo.gif": lambda: saved(PIXELS, "GIF"),
    "photo.HEIC": lambda: saved(PIXELS, "HEIF", quality=90),
    "really a png.jpg": lambda: saved(PIXELS, "PNG"),
    "grey.jpeg": lambda: saved(GREY, "JPEG", quality=95),
    "grey with alpha.png": lambda: saved(GREY, "PNG", "LA"),
    "palette.png": lambda: saved(PIXELS, "PNG", "P"),
    "cmyk.jpg": lambda: saved(PIXELS, "JPEG", "CMYK", quality=95),
    "cmyk.tiff": lambda: saved(PIXELS, "TIFF", "CMYK"),
    "alpha é.png": lambda: saved(PIXELS, "PNG", "RGBA"),
    **{
        f"{bits}-bit {name}{suffix}": lambda given=(pixels, bits, suffix): deep(*given)
        for bits in (12, 16)
        for name, pixels in (("grey", GREY), ("colour", PIXELS))
        for suffix in (".png", ".tif")
    },
}


@pytest.fixture(scope="module")
def model(demo):
    return pgmm.load(demo.model)


@pytest.fixture(scope="module")
def box(model):
    return model.detect(PIXELS)[0].objects[0].box


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_clean_files_pixels_and_box(name, model, box, tmp_path):
    (tmp_path / name).write_bytes(content := FORMS[name]())
    assert cv2.absdiff(cv2.cvtColor(decode(content), cv2.COLOR_RGB2GRAY), GREY).mean() < 3
    [record] = model.detect(tmp_path)
    assert intersection_over_union(record.objects[0].box, box) > 0.85


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_each_orientation_gives_the_same_box(kind, orientation, model, box, tmp_path):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    options = {"quality": 95} if kind in ("JPEG", "WEBP") else {}
    (tmp_path / "a.jpg").write_bytes(
        content := saved(STORED[orientation], kind, exif=exif, **options)
    )
    assert cv2.absdiff(decode(content), PIXELS).mean() < 4
    if kind == "JPEG":
        assert intersection_over_union(model.detect(tmp_path)[0].objects[0].box, box) > 0.85


def test_what_is_transparent_is_white_whatever_it_hides():
    hidden = np.dstack([PIXELS, np.full_like(GREY, 255)])
    hidden[:50, :, 3] = 0
    shown = decode(saved(hidden, "PNG"))
    assert (shown[:50] == 255).all() and (shown[50:] == PIXELS[50:]).all()


@pytest.mark.slow
@pytest.mark.parametrize("zoom", [0.4, 25.6], ids=["thumbnail", "50 megapixels"])
def test_any_size_gives_the_box_in_its_own_pixels(zoom, model, box, tmp_path):
    method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
    cv2.imwrite(
        str(tmp_path / "a.jpg"), cv2.resize(PIXELS[..., ::-1], None, None, zoom, zoom, method)
    )
    [record] = model.detect(tmp_path, max_objects=1)
    assert intersection_over_union(record.objects[0].box, tuple(zoom * np.array(box))) > 0.8


def test_a_panoramas_object_is_found(model, box):
    composer = Composer(6)
    others = [composer.scene(False).pixels for _ in range(5)]
    [record] = model.detect(np.hstack([*others[:2], PIXELS, *others[2:]]), max_objects=1)
    assert (
        intersection_over_union(record.objects[0].box, tuple(np.add(box, (640, 0, 640, 0)))) > 0.7
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs links, and names that are not UTF-8")
def test_an_untidy_folder_gives_a_line_and_a_picture_for_each_photo(demo, tmp_path):
    (deep_folder := tmp_path / "in" / "été 2020").mkdir(parents=True)
    (deep_folder / "loop").symlink_to(tmp_path / "in")
    content = saved(PIXELS, "JPEG", quality=95)
    files = {
        os.fsdecode(b"caf\xe9.jpg"): content,
        "a b.JPG": content,
        "._a b.JPG": b"\0\5",
        ".DS_Store": b"\0",
    }
    files |= {"cut.jpg": content[:-4000], "empty.png": b"", "dot.png": saved(PIXELS[:1, :1], "PNG")}
    for name, each in files.items():
        (deep_folder / name).write_bytes(each)
    result = run_command("detect", demo.model, tmp_path / "in", "--draw", tmp_path / "out")
    first, odd, cut, dot, empty = lines(result.stdout)
    assert first["objects"] == odd["objects"] != [] and os.path.exists(odd["image"])
    assert "cut short" in cut["error"] and "empty" in empty["error"] and dot["objects"] == []
    assert "cut.jpg" in result.stderr and len([*tmp_path.glob("out/*")]) == 3


def test_copies_at_any_size_do_not_pass_for_a_recurring_object(demo, tmp_path):
    for number, zoom in enumerate([1, 1, 0.6, 2, 3, 1.5]):
        resized = cv2.resize(
            PIXELS, None, None, zoom, zoom, cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
        )
        (tmp_path / f"copy {number}.jpg").write_bytes(
            saved(resized, "JPEG", quality=90 - 4 * number)
        )
    with (
        pytest.warns(pgmm.PgmmWarning, match="5 copies"),
        pytest.raises(pgmm.InputError, match="only 1 usable"),
    ):
        pgmm.GrammarModel().fit(tmp_path)
    for path in sorted(demo.folder.glob("train/*"))[:8]:
        shutil.copy(path, tmp_path)
    with pytest.warns(pgmm.PgmmWarning, match="5 copies"):
        assert len(PhotoSet.of(list_sources(tmp_path), KadirBradySift(oriented=True))) == 9


@pytest.mark.parametrize(("tag", "kind"), [(282, 2), (296, 7), (271, 5), (305, 3)])
def test_a_mistyped_exif_tag_costs_neither_the_photo_nor_its_orientation(tag, kind):
    entries = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack("<HHI4s", tag, kind, 1, b"\x08")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    Image.new("RGB", (30, 20)).save(file := io.BytesIO(), "JPEG", exif=exif, dpi=(72, 72))
    assert decode(file.getvalue()).shape == (30, 20, 3)


def test_the_longest_names_get_drawings_of_their_own(tmp_path):
    gallery = Gallery(tmp_path, [])
    for ending in "ab":
        gallery.path_for(f"{'é' * 125}{ending}.jpg", "posterior").touch()
    assert len([*tmp_path.iterdir()]) == 2
