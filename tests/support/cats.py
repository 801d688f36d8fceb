"""Photos of one cat on several grounds, for DINOv2's real weights."""

import cv2
from skimage import data


def paste_cat(path, ground, side, random):
    """Write a photo of 300 by 300 pixels, and return the cat's box."""
    photo, (x, y) = cv2.resize(ground, (300, 300)), random.integers(300 - side, size=2).tolist()
    photo[y : y + side, x : x + side] = cv2.resize(data.chelsea()[:, 60:400], (side, side))
    path.parent.mkdir(exist_ok=True)
    cv2.imwrite(str(path), photo[..., ::-1])
    return x, y, x + side, y + side


def paste_cats(folder, count, random):
    """The cat's box in each photo of a new folder."""
    grounds = data.rocket(), data.coffee(), data.hubble_deep_field()
    paths = [folder / f"{number}.png" for number in range(count)]
    return {
        path: paste_cat(path, grounds[number % 3], int(random.integers(170, 230)), random)
        for number, path in enumerate(paths)
    }
