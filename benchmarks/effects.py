"""How often the 90% intervals of ``effects`` and of ``top`` hold the truth."""

import argparse
import itertools
import string
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats
from scipy.optimize import linear_sum_assignment
from topics import half_of

import pgmm

TOPICS, WORDS, TEXTS, POPULATION = 5, 600, 500, 100_000
VOCABULARY = np.array(
    ["q" + "".join(w) for w in itertools.product(string.ascii_lowercase, repeat=2)]
)
START = pd.Timestamp("2020-01-01")


class Corpus:
    """Texts whose topics depend on a group, a number and a date.

    ``story`` is how a text's blend scatters around its covariates': by the model's Dirichlet, by
    the same with general words and bursts, or by stm's logistic normal, which the model lacks.
    """

    def __init__(self, story, random):
        self.story, self.random = story, random
        self.topics = random.dirichlet(np.full(WORDS, 0.05), TOPICS)
        self.effects = random.normal(0, [[0.5]] * 3 + [[0.3]] * 2, (5, TOPICS))

    def covariates(self, count):
        random = self.random
        return random.integers(3, size=count), random.normal(size=count), random.normal(size=count)

    def blends(self, group, age, time):
        odds = (
            self.effects[group] + np.outer(age, self.effects[3]) + np.outer(time, self.effects[4])
        )
        if self.story == "logistic normal":
            return special.softmax(odds + 1.5 * self.random.normal(size=odds.shape), 1)
        gammas = self.random.gamma(1.5 * special.softmax(odds, 1)) + 1e-300
        return gammas / gammas.sum(1, keepdims=True)

    def table(self):
        random, (group, age, time) = self.random, self.covariates(TEXTS)
        chances = self.blends(group, age, time) @ self.topics
        if self.story == "bursts":
            chances = 0.6 * chances + 0.4 * random.dirichlet(np.ones(WORDS))
            chances = np.array([random.dirichlet(200 * own + 1e-9) for own in chances])
        texts = [" ".join(random.choice(VOCABULARY[:WORDS], 80, p=own)) for own in chances]
        dates = (START + pd.to_timedelta(200 * time, "D")).strftime("%Y-%m-%d")
        groups = np.array([*"abc"])[group]
        return pd.DataFrame({"text": texts, "group": groups, "age": age, "date": dates})

    def truth(self):
        """The shares and each term's change, in a large population."""
        group, age, time = self.covariates(POPULATION)

        def mean(*covariates):
            return self.blends(*covariates).mean(0)

        usual = mean(group, age, time)
        changes = [mean(np.full_like(group, level), age, time) - usual for level in range(3)]
        changes.append(mean(group, age + 0.5, time) - mean(group, age - 0.5, time))
        changes.append(mean(group, age, time + 0.5) - mean(group, age, time - 0.5))
        return usual, np.transpose(changes)


def simulated(story, seed):
    corpus = Corpus(story, np.random.default_rng(seed))
    every_word = pgmm.Text("text", max_df=1)  # or the shares would be those of other words
    model = pgmm.AspectModel(
        TOPICS, text=every_word, covariates=["group", "age", "date"], seed=seed
    )
    model.fit(corpus.table())
    known = corpus.topics[:, pd.Index(VOCABULARY).get_indexer(model.y_labels_)]
    order = linear_sum_assignment(np.sqrt(model.components_) @ np.sqrt(known).T, maximize=True)[1]
    shares, changes = corpus.truth()
    return holding(model.effects(), changes[order].ravel()), holding(
        model.top(1, intervals=True), shares[order]
    )


def noise(posts, seed):
    random, count = np.random.default_rng(seed), len(posts)
    columns = {
        "coin": random.choice([*"ab"], count),
        "die": random.choice([*"abcdef"], count),
        "number": random.normal(size=count),
        "date": START + pd.to_timedelta(random.uniform(0, 1000, count), "D"),
    }
    model = pgmm.AspectModel(20, text="text", covariates=[*columns], seed=seed)
    return holding(model.fit(posts.assign(**columns)).effects(), 0)


def holding(intervals, truth):
    return ((intervals["low"] <= truth) & (truth <= intervals["high"])).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("posts", type=Path, help="a CSV file with the column text")
    parser.add_argument("--validate", action="store_true", help="use the other half, and seeds")
    parser.add_argument("--simulations", type=int, default=12)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds = np.arange(arguments.simulations) + 1000 * arguments.validate

    def report(name, shares):
        print(f"{name}: {np.mean(shares):.1%} ± {stats.sem(shares):.1%}", flush=True)

    posts = half_of(arguments.posts, arguments.validate)
    report("Noise on real posts", [noise(posts, int(seed)) for seed in seeds[:3]])
    for story in "Dirichlet", "bursts", "logistic normal":
        effects, shares = zip(*(simulated(story, int(seed)) for seed in seeds), strict=True)
        report(f"Simulated effects, {story}", effects)
        report(f"Simulated shares, {story}", shares)


if __name__ == "__main__":
    main()
