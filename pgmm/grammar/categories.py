"""Which aspects of sparse features show one kind of object."""

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm.features.token_grid import unit
from pgmm.inference.ownership.kinds import KindSearch

CONCENTRATION = 8.0  # below that of tokens, or the views of one kind stay apart
FULL = 0.04  # of an aspect's usual response: less is a faint answer, and not a whole one


def categories_of(responses: Array, most: int | None) -> tuple[int, ...]:
    """Each aspect's category, the commonest first.

    ``responses`` is ``(photos, aspects)``: how far each held-out score lies above those of photos
    without the object. A photo's look is which aspects answer it, and kinds are merged by the same
    score as those of tokens. Each aspect also has one imagined photo, which it alone answers.
    """
    rows = np.vstack([responses[responses.max(1) > 0], np.eye(aspects := responses.shape[1])])
    real, best = rows[:-aspects], rows[:-aspects].argmax(1)
    usual = [np.median(real[best == n, n]) if (best == n).any() else 0.0 for n in range(aspects)]
    answers = np.vstack([(real / (FULL * np.array(usual) + 1e-9)).clip(0, 1), np.eye(aspects)])
    looks, photos = unit(answers), np.arange(len(rows))
    search = KindSearch(looks, np.ones(len(rows)), photos, np.random.default_rng(0), CONCENTRATION)
    return tuple(search.merged(rows.argmax(1), most)[-aspects:].tolist())
