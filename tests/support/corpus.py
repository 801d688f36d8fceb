"""Texts on four subjects, with words that all of them share."""

import numpy as np
import pandas as pd

SUBJECTS = [
    [f"{stem}{letter}" for letter in "abcdefghijkl"] for stem in ("wing", "gène", "goal", "vote")
]
SHARED = ["the", "and", "news", "today"]


def corpus(size=120, seed=0):
    random, texts = np.random.default_rng(seed), []
    for number in range(size):
        own = random.choice(SUBJECTS[number % 4], 14, p=np.arange(4, 16) / 114)
        first, *rest = random.permutation([*own, *SHARED])
        texts.append(f'{first.title()}, "{" ".join(rest[:5])}";\n\t{" ".join(rest[5:])}.')
    return pd.DataFrame(
        {"id": [f"d{size - n}" for n in range(size)], "subject": np.arange(size) % 4, "body": texts}
    )
