"""Steer a topic with a factor: tie a word to aspect 0, and the words that go with it follow."""

import torch

import pgmm
from pgmm.models import YFactor

texts = ["wing lift drag lift", "cell gene protein gene", "drag wing wing", "gene cell cell"] * 5
pairs = [(number, word) for number, text in enumerate(texts) for word in text.split()]

for seed_word in "wing", "gene":
    tie = YFactor(
        lambda y, aspect, word=seed_word: torch.where(y.isin([word]) & (aspect != 0), -torch.inf, 0)
    )
    model = pgmm.AspectModel(2, beta=0.9, smoothing=0.1, factors={"tie": tie}).fit(pairs)
    print(seed_word, "->", model.top(3).query("cluster == 0")["y"].tolist())
