"""The step of learning that fits a settled structure to all the photos."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, Self

from pgmm._runtime.progress import Progress
from pgmm.grammar.choices import Choices
from pgmm.grammar.detector import Detector
from pgmm.inference.grammar.em import GrammarProblem, program_of
from pgmm.inference.grammar.own_program import with_own_sites
from pgmm.inference.grammar.pursuit.growth import Step
from pgmm.inference.grammar.pursuit.structure import EM_TOLERANCE
from pgmm.inference.grammar.shards import ShardedProblem
from pgmm.inference.methods.em import run_em
from pgmm.inference.methods.m_step import MStep
from pgmm.inference.methods.point import EM
from pgmm.inference.problem import Problem, Result
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.scenes import Scenes

FINAL_STEPS = 6


class Reader(Protocol):
    """Makes some scenes when it is called."""

    @property
    def shard(self) -> int:
        """How many one run of the program should take."""

    def __len__(self) -> int: ...

    def __getitem__(self, some: slice) -> Self: ...

    def __call__(self) -> Scenes: ...


@dataclass(frozen=True, eq=False)
class Draft:
    """A structure with rough parameters.

    Attributes:
        every: all the scenes that it is to be fitted to.
        background: its name, for people.
        history: the structures that were accepted on the way.
        finish: makes a detector of the fitted grammar.
    """

    grammar: Grammar
    parameters: Parameters
    every: Reader
    background: str
    history: list[Step]
    finish: Callable[[Grammar, Parameters], Detector]


class Fitted(NamedTuple):
    """The grammar with the user's appearance, its parameters, and the run of the user's method."""

    grammar: Grammar
    parameters: Parameters
    result: Result | None


def fit_draft(draft: Draft, choices: Choices, progress: Progress) -> Fitted:
    """A structure that has grown gets a few steps of EM first. Under the defaults that is all."""
    grammar, every, dp = draft.grammar, draft.every, choices.pursuit.dp
    parameters = grammar.supported(draft.parameters)

    def sharded(grammar: Grammar) -> Problem:
        readers = (
            every[first : first + every.shard] for first in range(0, len(every), every.shard)
        )
        return ShardedProblem(grammar, readers, len(every), parameters, dp)

    if choices.grows:
        progress("Fitting", 0, None)
        steps = sharded(grammar).expect, MStep(grammar.families)
        least = EM_TOLERANCE * len(every)
        parameters = run_em(*steps, parameters, max_steps=FINAL_STEPS, tolerance=least).parameters
    grammar = replace(grammar, luck=()).with_components(appearance=choices.appearance)
    method = choices.method
    if choices.program:  # its own sites may depend on the structure, so it comes last
        grammar, scenes = grammar.with_components(program=choices.program), every()
        model = partial(dp(program_of(grammar)), grammar, scenes)
        own = GrammarProblem(grammar, scenes, with_own_sites(model, parameters), dp).checked()
        result = method.run(own, seed=choices.seed, progress=progress)
        return Fitted(grammar, result.parameters, result)
    if choices.grows and not choices.priors and grammar.appearance.exact and method == EM():
        return Fitted(grammar, parameters, None)
    in_shards = isinstance(method, EM) and method.start is None
    problem = sharded(grammar) if in_shards else GrammarProblem(grammar, every(), parameters, dp)
    result = method.run(problem, seed=choices.seed, progress=progress)
    return Fitted(grammar, result.parameters, result)
