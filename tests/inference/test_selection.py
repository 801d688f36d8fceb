"""The one score for aspects, on proposals whose evidence is planted."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgmm.inference.grammar.selection import AspectEvidence, select_aspects

KINDS = np.repeat(["a", "b", "c", "none"], [600, 280, 20, 100])


@dataclass
class Planted:
    """An aspect is the name of the kind that it answers. Clutter gives each some ``null_score``."""

    further: list
    null_score: float = 0.0

    def more(self, aspects):
        if self.further:
            yield [*aspects, self.further.pop(0)]

    def only(self, aspects, kept):
        return [aspects[number] for number in kept]

    def evidence(self, aspects):
        seeds = [[ord(name[0]), len(name)] for name in aspects]
        null_score = (
            self.null_score
            * np.array([np.random.default_rng(s).normal(2, 1, 5000) for s in seeds]).T
        )
        own = np.where(KINDS[:, None] == np.array([name[0] for name in aspects]), 300, -20)
        return AspectEvidence(
            own + null_score[:1000], null_score[1000:] - 20 if self.null_score else null_score[:0]
        )


@pytest.mark.parametrize("null_score", [0, 30])
def test_a_rare_kind_is_added_and_what_only_clutter_answers_is_deleted(null_score):
    assert select_aspects(Planted(["b", "c", "y"], null_score), ["x", "a"], 9, 0.3) == [
        "a",
        "b",
        "c",
    ]


def test_a_second_aspect_for_the_same_objects_is_merged_away():
    assert len(select_aspects(Planted(["aa"]), ["a", "b", "bb"], 9, 0.3)) == 2


def test_the_limit_the_least_gain_and_the_given_aspects_hold():
    assert select_aspects(Planted(["b", "c"]), ["a"], 2, 0.3) == ["a", "b"]
    assert select_aspects(Planted(["b", "c"]), ["a"], 9, 10) == ["a", "b"]
    assert select_aspects(Planted(["b"]), ["x", "a"], 9, 0.3, given=2) == ["x", "a", "b"]
    assert select_aspects(Planted([]), ["x", "y"], 9, 0.3) in (["x"], ["y"])


@given(st.integers(0, 99))
def test_the_score_is_a_mixtures_likelihood_and_no_shift_of_an_aspect_raises_it(seed):
    random = np.random.default_rng(seed)
    held, null, shift = (random.normal(0, 4, shape) for shape in ((7, 3), (20, 3), 3))
    expected = np.log(1 + np.exp(held[:, [0, 2]]).mean(1)).mean()
    assert AspectEvidence(held, null[:0]).score([0, 2]) == pytest.approx(expected)
    assert AspectEvidence(held, null[:0], np.arange(3)).score([0, 2]) == pytest.approx(expected - 2)
    shifted = AspectEvidence(held + shift, null + shift).score([0, 1, 2])
    assert shifted == pytest.approx(AspectEvidence(held, null).score([0, 1, 2]))
    assert AspectEvidence(null, null).score([0, 1]) == pytest.approx(0)


@given(st.integers(0, 99))
def test_an_aspect_gains_nothing_by_being_overconfident(seed):
    random = np.random.default_rng(seed)
    held, null, stretch = *(random.normal(m, 20, (50, 2)) for m in (40, 0)), random.uniform(1, 9, 2)
    stretched = AspectEvidence(held * stretch, null * stretch)
    assert stretched.score() == pytest.approx(AspectEvidence(held, null).score())


def test_a_texture_that_is_a_little_commoner_in_a_folders_backgrounds_does_not_pay():
    random = np.random.default_rng(0)
    null, held = (random.exponential((10, 40), (count, 2)) for count in (2000, 1000))
    held[:700] = 200, 40
    held[700:, 1] *= 1.6
    evidence = AspectEvidence(held, null)
    assert evidence.score([0, 1]) - evidence.score([0]) < 0.3
    held[700:, 1] = 400  # a second kind of object
    assert evidence.score([0, 1]) - evidence.score([0]) > 0.3
