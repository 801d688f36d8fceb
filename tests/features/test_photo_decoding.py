"""Every layout, depth and photometric form gives the pixels that it was made from."""

import io
import struct
import tracemalloc
from contextlib import suppress

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin
from skimage import color, data

from pgmm.features.images.decoding import UnreadablePhotoError, as_rgb, decode
from pgmm.features.images.files import find_photos, read_photo

RGB = cv2.normalize(cv2.resize(data.coffee(), (53, 37)), None, 0, 255, cv2.NORM_MINMAX)
GREY = cv2.normalize(RGB[..., 1], None, 0, 255, cv2.NORM_MINMAX)[..., None]
LUMA = 0.299, 0.587, 0.114  # which JPEG keeps at full resolution
ALPHA = np.linspace(0, 1, RGB[..., 0].size).reshape(GREY.shape)
STORED = {  # what a camera stores under each orientation, by the EXIF standard
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}
DEPTHS = [("u1", 255), ("u2", 1023), ("u2", 4095), ("u2", 65535), ("i2", 32767), ("i4", 4095)]
DEPTHS += [("u4", 2**32 - 1), ("f2", 1), ("f4", 1), ("f4", 255), ("f8", 1), ("f8", 65535)]
LAYOUTS = st.fixed_dictionaries(
    {
        "planar": st.booleans(),
        "turn": st.sampled_from([*STORED]),
        "byteorder": st.sampled_from("<>"),
        "bigtiff": st.booleans(),
        "tile": st.sampled_from([None, (16, 32)]),
        "rowsperstrip": st.sampled_from([None, 5]),
        "compression": st.sampled_from([None, "lzw", "zlib", "packbits", "zstd"]),
    }
)


def tiff(values, photometric, planar=False, turn=1, **options):
    values, file = STORED[turn](values), io.BytesIO()
    if values.shape[2] == 1:
        values = values[..., 0]
    else:
        values = values.transpose(2, 0, 1) if planar else values
        options["planarconfig"] = "separate" if planar else "contig"
    tags = [(274, "H", 1, turn)]
    tifffile.imwrite(file, values, photometric=photometric, extratags=tags, **options)
    return file.getvalue()


def at_depth(shares, kind, white):
    return (shares * white if kind[0] == "f" else np.rint(shares * white)).astype(kind)


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def assert_shows(content, expected, error=1):
    found = decode(content)
    assert found.dtype == np.uint8 and found.shape == RGB.shape
    assert abs(found - np.asarray(expected, float)).max() <= error


def inks():
    black = 1 - RGB.max(2, keepdims=True) / 255
    return np.dstack([1 - RGB / 255 / (1 - black).clip(1e-9), black])


FORMS = {
    "minisblack": (GREY / 255, GREY),
    "miniswhite": (1 - GREY / 255, GREY),
    "rgb": (RGB / 255, RGB),
    "separated": (inks(), RGB),
}


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=50)
@given(LAYOUTS, st.sampled_from(DEPTHS), st.sampled_from([None, "unspecified", "unassalpha"]))
def test_a_tiff_of_any_layout_depth_and_form(form, layout, depth, extra):
    shares, shown = FORMS[form]
    if extra:
        shares, layout = np.dstack([shares, ALPHA]), layout | {"extrasamples": [extra]}
    shown = 255 - (255 - shown) * ALPHA if extra == "unassalpha" else shown
    assert_shows(tiff(at_depth(shares, *depth), form, **layout), shown, 2)


@given(LAYOUTS, st.sampled_from(DEPTHS))
def test_a_tiff_whose_colours_are_multiplied_by_their_alpha(layout, depth):
    values = at_depth(np.dstack([RGB / 255 * ALPHA, ALPHA]), *depth)
    content = tiff(values, "rgb", extrasamples=["assocalpha"], **layout)
    assert_shows(content, 255 - (255 - RGB) * ALPHA, 3)


@given(LAYOUTS, st.sampled_from([8, 16]))
def test_a_tiff_with_a_palette_or_in_other_colour_spaces(layout, bits):
    colours, numbers = np.unique((RGB // 64 * 85).reshape(-1, 3), axis=0, return_inverse=True)
    palette, kind = np.zeros((3, 2**bits), np.uint16), f"u{bits // 8}"
    palette[:, : len(colours)] = colours.T.astype(int) * 257
    numbers = numbers.reshape(GREY.shape).astype(kind)
    assert_shows(tiff(numbers, "palette", colormap=palette, **layout), RGB // 64 * 85, 0)
    assert_shows(
        tiff(cv2.cvtColor(RGB, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]], "ycbcr", **layout), RGB, 3
    )
    lab = np.rint(color.rgb2lab(RGB) * (2.55, 1, 1)).astype(int) << bits - 8
    assert abs(decode(tiff(lab.astype(kind), "cielab", **layout)) - RGB.astype(int)).mean() < 4


@pytest.mark.parametrize("bits", [1, 2, 4, 10, 12, 14])
@pytest.mark.parametrize("form", ["minisblack", "miniswhite"])
def test_a_tiff_of_packed_samples_has_the_white_that_it_declares(form, bits):
    white = 2**bits - 1
    values = at_depth(GREY / 255 / (1 if bits < 8 else 5), "u1" if bits < 8 else "u2", white)
    shown = values * (255 / white)
    content = tiff(values, form, bitspersample=bits)
    assert_shows(content, shown if form == "minisblack" else 255 - shown)


@pytest.mark.parametrize("turn", [1, 6])
def test_a_tiff_from_a_scanner_or_a_fax(turn):
    content = tiff(RGB, "rgb", turn=turn, compression="jpeg", compressionargs={"level": 98})
    assert abs((decode(content) - RGB.astype(int)) @ LUMA).mean() < 1.5
    fax = Image.fromarray(STORED[turn](GREY[..., 0] > 99))
    assert_shows(
        saved(fax, "TIFF", compression="group4", tiffinfo={274: turn}), 255 * (GREY > 99), 0
    )


@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize(("count", "value"), [(1, 1.6), (9, 1e6), (400, 1.2), (400, -0.1)])
def test_floats_that_overshoot_are_clipped(white, count, value):
    shares = GREY / 255
    shares.flat[:count] = value
    assert_shows(tiff(np.float32(white * shares), "minisblack"), 255 * shares.clip(0, 1))


@pytest.mark.parametrize(
    ("values", "cause"), [(GREY / 64 - 2, "negative"), (GREY * np.nan, "finite")]
)
def test_values_that_are_no_brightness_are_refused(values, cause):
    for read in as_rgb, lambda values: decode(tiff(values, "minisblack")):
        with pytest.raises(UnreadablePhotoError, match=cause):
            read(values)


def netpbm(values, white=65535):
    header = b"P%d 53 37 %d\n" % (5 if values.shape[2] == 1 else 6, white)
    return header + values.astype(">u2" if white > 255 else "u1").tobytes()


@pytest.mark.parametrize("white", [1023, 4095, 65535])
@pytest.mark.parametrize("shown", [GREY, RGB], ids=["grey", "colour"])
def test_other_formats_of_sixteen_bits(shown, white):
    values = at_depth(shown / 255, "u2", white)
    for write in netpbm, imagecodecs.png_encode, imagecodecs.jpeg2k_encode:
        assert_shows(write(values), shown)
    assert_shows(netpbm(values, white), shown)
    clear = imagecodecs.png_encode(at_depth(np.dstack([shown / 255, ALPHA]), "u2", white))
    assert_shows(clear, 255 - (255 - shown) * ALPHA, 2)


@pytest.mark.parametrize("turn", STORED)
@pytest.mark.parametrize("shown", [GREY, RGB], ids=["grey", "colour"])
def test_a_png_of_sixteen_bits_is_turned(shown, turn):
    plain = imagecodecs.png_encode(STORED[turn](shown).astype(np.uint16, order="C") * 257)
    exif = b"II*\0" + struct.pack("<IHHHIII", 8, 1, 274, 3, 1, turn, 0)
    PngImagePlugin.putchunk(chunk := io.BytesIO(), b"eXIf", exif)
    assert_shows(plain[:33] + chunk.getvalue() + plain[33:], shown, 0)


def test_a_pngs_large_metadata_does_not_matter():
    notes = PngImagePlugin.PngInfo()
    notes.add_itxt("XML:com.adobe.xmp", "<a/>" * 10**6, zip=True)
    for options in {"pnginfo": notes}, {"icc_profile": bytes(3 * 10**6)}:
        assert_shows(saved(Image.fromarray(RGB), "PNG", **options), RGB, 0)


@pytest.mark.parametrize("pieces", [1, 3])
def test_a_png_past_the_limit_on_text_is_told_so(pieces):
    notes = PngImagePlugin.PngInfo()
    for number in range(pieces):
        notes.add_text(f"note {number}", "a" * (2**26 // pieces + 9), zip=True)
    with pytest.raises(UnreadablePhotoError, match="over 64 MB of text"):
        decode(saved(Image.fromarray(RGB), "PNG", pnginfo=notes))


def test_a_folder_yields_the_rarer_suffixes(tmp_path):
    image, second = Image.fromarray(RGB), Image.fromarray(~RGB)
    image.save(tmp_path / "a.JPE", quality=98)
    image.save(tmp_path / "b.jp2")
    image.save(tmp_path / "c.mpo", quality=98, save_all=True, append_images=[second])
    errors = [abs((read_photo(p) - RGB.astype(int)) @ LUMA).mean() for p in find_photos([tmp_path])]
    assert len(errors) == 3 and max(errors) < 1.5


def sound_files():
    deep = RGB.astype(np.uint16) * 257
    yield from (saved(Image.fromarray(RGB), kind) for kind in ("JPEG", "PNG", "BMP", "JPEG2000"))
    yield from (netpbm(deep), imagecodecs.png_encode(deep), tiff(deep, "rgb", planar=True))
    yield from (tiff(RGB, "rgb", compression=kind) for kind in ("lzw", "zlib", "packbits", "jpeg"))
    yield tiff(RGB, "rgb", compression="jpeg", planar=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("content", [*sound_files()], ids=lambda content: str(len(content)))
def test_a_file_that_is_cut_short_is_refused_and_a_damaged_one_raises_nothing_else(content):
    for length in np.linspace(1, len(content) - 40, 12).astype(int):
        with pytest.raises(UnreadablePhotoError, match="cut short"):
            decode(content[:length])
    for place, byte in np.random.default_rng(0).integers(256, size=(40, 2)):
        with suppress(UnreadablePhotoError):
            assert decode(content[:place] + bytes([byte % 8]) + content[place + 1 :]).shape[2] == 3


def huge_tiff(path, **tags):
    path.write_bytes(tiff(RGB, "rgb", tile=(16, 16), compression="zlib", metadata=None))
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in tags.items():
            file.pages.first.tags[name].overwrite(value, dtype=4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "write",
    [
        lambda path: huge_tiff(path, ImageWidth=17_000, ImageLength=17_000),
        lambda path: huge_tiff(path, TileWidth=2**16, TileLength=2**16),
        lambda path: huge_tiff(path, ImageWidth=9000, ImageLength=9000, SamplesPerPixel=99),
        lambda path: path.write_bytes(b"P6 17000 17000 65535\n"),
    ],
    ids=["TIFF", "tiles", "samples", "PPM"],
)
@pytest.mark.parametrize("size", [10**5, 9 * 10**8])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, write, size):
    write(path := tmp_path / "huge")
    with path.open("r+b") as file:
        file.truncate(size)
    tracemalloc.start()
    try:
        with pytest.raises(UnreadablePhotoError, match="250 megapixels"):
            read_photo(path)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
