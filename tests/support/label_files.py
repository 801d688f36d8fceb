"""Label files as their tools write them, from templates that share nothing with the reader."""

import csv
import io
import json

import numpy as np
from commands import run_command
from PIL import Image

WIDTH, HEIGHT = 200, 100


def photo(path, size=(WIDTH, HEIGHT), seed=0, orientation=None):
    """A smooth picture, which is the same at any size."""
    pixels = np.random.default_rng(seed).integers(256, size=(3, 4, 3), dtype=np.uint8)
    tags = Image.Exif()
    if orientation:
        tags[0x0112] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).resize(size, Image.BICUBIC).save(path, exif=tags, quality=95)
    return path


def write(folder, files):
    """Text or bytes by path. ``None`` is for a photo, each of which is another picture."""
    for seed, (name, content) in enumerate(files.items()):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            photo(path, seed=seed)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


def understood(labels, *photos):
    """The lines of ``pgmm labels``, and what it says beside them."""
    said = run_command("labels", labels, *photos)
    assert said.exit_code == 0, said.stderr
    header, *rows = csv.reader(io.StringIO(said.stdout))
    assert header[:6] == ["image", "label", "x0", "y0", "x1", "y1"]
    return [(a, b, *(float(v) for v in rest if v)) for a, b, *rest in rows], said.stderr


def coco(boxes, size=(WIDTH, HEIGHT), **more):
    names = sorted({name for own in boxes.values() for name, _ in own})
    pairs = [(n, name, box) for n, own in enumerate(boxes.values()) for name, box in own]
    images = [{"file_name": each, "width": size[0], "height": size[1]} for each in boxes]
    annotations = [
        {"image_id": n, "category_id": names.index(name) + 5, "bbox": [a, b, c - a, d - b]} | more
        for n, name, (a, b, c, d) in pairs
    ]
    content = {
        "images": [each | {"id": n} for n, each in enumerate(images)],
        "categories": [{"id": n + 5, "name": name} for n, name in enumerate(names)],
        "annotations": [{"id": n + 1} | each for n, each in enumerate(annotations)],
    }
    return json.dumps(content)


def voc(name, boxes, size=(WIDTH, HEIGHT), more=""):
    objects = "".join(
        f"<object><name>{label}</name>{more}<bndbox><xmin>{a + 1}</xmin><ymin>{b + 1}</ymin>"
        f"<xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>"
        for label, (a, b, c, d) in boxes
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{name}</filename>{sides}{objects}</annotation>"


def cvat(shapes, size=(WIDTH, HEIGHT)):
    images = "".join(
        f'<image name="{name}" width="{size[0]}" height="{size[1]}">{own}</image>'
        for name, own in shapes.items()
    )
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations><meta/>{images}</annotations>'


def cvat_boxes(boxes, more=""):
    return "".join(
        f'<box label="{label}" xtl="{a}" ytl="{b}" xbr="{c}" ybr="{d}" {more}/>'
        for label, (a, b, c, d) in boxes
    )


def labelme(name, boxes, size=(WIDTH, HEIGHT), kind="rectangle"):
    shapes = [{"label": n, "points": [box[2:], box[:2]], "shape_type": kind} for n, box in boxes]
    sides = {"imageWidth": size[0], "imageHeight": size[1]}
    return json.dumps({"shapes": shapes, "imagePath": name, "imageData": None} | sides)


def yolo(boxes, names):
    return "".join(
        f"{names.index(label)} {(a + c) / 2 / WIDTH} {(b + d) / 2 / HEIGHT} "
        f"{(c - a) / WIDTH} {(d - b) / HEIGHT}\n"
        for label, (a, b, c, d) in boxes
    )


def table(boxes, size=None):
    sides = f",{size[0]},{size[1]}" if size else ""
    rows = ((k, label, ",".join(map(str, box))) for k, own in boxes.items() for label, box in own)
    lines = "".join(f"{name},{label},{box}{sides}\n" for name, label, box in rows)
    return f"image,label,x0,y0,x1,y1{',width,height' * bool(size)}\n{lines}"


def open_images(boxes, codes):
    return "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n" + "".join(
        f"{name[:-4]},xclick,{codes[label]},1,{a / WIDTH},{c / WIDTH},{b / HEIGHT},{d / HEIGHT},0\n"
        for name, own in boxes.items()
        for label, (a, b, c, d) in own
    )
