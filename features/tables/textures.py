"""A picture as dyads: x is a site, and y a quantised Gabor response or colour."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import sparse
from scipy.ndimage import uniform_filter

from pgmm._runtime.arrays import Array
from pgmm.features.tables.table import Table

LONGEST_SIDE = 512
SITES, CELL = 64, (2, 6)  # sites along a side; the least and most pixels along a site
WAVELENGTHS, ORIENTATIONS, BANDWIDTH, LEVELS = (2, 4, 8), 4, 1.0, 10
POOLING, RATIO_WEIGHT = 2.5, 2.0  # for the ratios of energies; the first in pixels
FAINTEST = 0.15  # in units of lightness; weaker responses are rounding, not texture
COLOUR_STEPS, COLOUR_WEIGHT = (10, 6, 6), 5.0  # of L, a and b; and a colour's worth in responses


@dataclass(frozen=True, eq=False)
class Textures:
    """Histograms on a grid of sites.

    Attributes:
        counts: ``(rows, columns, bins)``, scaled to the mean for one pixel.
        palette: the bins of ``counts`` that are colours.
        colours: each site's mean L, a and b.
        cell: the side of a site, in pixels of the shrunken photo.
    """

    counts: Array
    palette: Array
    colours: Array
    cell: float

    @classmethod
    def of(cls, photo: Array) -> "Textures":
        """Describe the textures of RGB pixels, which are first shrunk to ``LONGEST_SIDE``."""
        zoom = min(LONGEST_SIDE / max(photo.shape[:2]), 1)
        if zoom < 1:
            height, width = (max(round(side * zoom), 1) for side in photo.shape[:2])
            photo = cv2.resize(photo, (width, height), interpolation=cv2.INTER_AREA)
        lab = cv2.cvtColor(photo.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
        height, width = photo.shape[:2]
        cell = np.clip(math.sqrt(height * width) / SITES, *CELL)
        rows, columns = (max(round(side / cell), 1) for side in (height, width))
        site = np.add.outer(
            np.arange(height) * rows // height * columns, np.arange(width) * columns // width
        )
        areas = np.bincount(site.ravel()).reshape(rows, columns, 1)

        def histograms(codes: Array) -> Array:
            bins = int(codes.max()) + 1
            counts = np.bincount((site * bins + codes).ravel(), minlength=rows * columns * bins)
            return (counts.reshape(rows, columns, bins) / areas).astype(np.float32)

        channels = [weight * histograms(_levels(each)) for weight, each in _responses(lab[..., 0])]
        channels.append(COLOUR_WEIGHT * histograms(_palette(lab)))
        colours = cv2.resize(lab, (columns, rows), interpolation=cv2.INTER_AREA)
        return cls(np.concatenate(channels, -1), channels[-1], colours, float(cell))

    def table(self, window: int = 1, stride: int = 1) -> Table:
        """A row for every ``stride``-th site, with the mean over ``window`` sites each way."""
        counts = uniform_filter(self.counts, (window, window, 1))[::stride, ::stride]
        counts = np.where(counts > 1e-5, counts, 0)  # the running sums leave crumbs
        return Table(sparse.csr_array(counts.reshape(-1, counts.shape[-1])))


def _responses(lightness: Array) -> Iterator[tuple[float, Array]]:
    """Each filter's magnitude, and how fine the texture is at any contrast, with their weights.

    A long wavelength has few independent responses in a site, so it counts for less.
    """
    from skimage.filters import gabor_kernel

    energies = []
    for wavelength in WAVELENGTHS:
        energy = np.zeros_like(lightness)
        for turn in range(ORIENTATIONS):
            kernel = gabor_kernel(1 / wavelength, math.pi * turn / ORIENTATIONS, BANDWIDTH)
            kernel -= np.abs(kernel) * kernel.sum() / np.abs(kernel).sum()  # blind to flat areas
            parts = (
                cv2.filter2D(lightness, -1, part.copy()) for part in (kernel.real, kernel.imag)
            )
            magnitude = np.hypot(*parts)
            energy += magnitude / ORIENTATIONS
            yield WAVELENGTHS[0] / wavelength, magnitude
        energies.append(cv2.GaussianBlur(energy, (0, 0), POOLING))
    for coarser in energies[1:]:
        yield RATIO_WEIGHT, energies[0] / (coarser + FAINTEST)


def _levels(response: Array) -> Array:
    """Bins that are equally full."""
    edges = np.quantile(response[::2, ::2], np.arange(1, LEVELS) / LEVELS)
    return np.searchsorted(np.unique(edges.clip(FAINTEST)), response)


def _palette(lab: Array) -> Array:
    """Cells of a grid in Lab, with greys in the middle of theirs."""
    cells = np.rint(lab / COLOUR_STEPS).astype(np.int64) + 64
    codes = (cells[..., 0] * 128 + cells[..., 1]) * 128 + cells[..., 2]
    return np.unique(codes, return_inverse=True)[1].reshape(codes.shape)
