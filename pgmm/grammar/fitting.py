"""The step of learning that fits a settled structure to all the photos."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Protocol, Self

from pgmm._runtime.progress import Progress
from pgmm.grammar.configuration import Configuration
from pgmm.grammar.detector import Detector
from pgmm.inference.grammar.em import GrammarProblem
from pgmm.inference.grammar.pursuit.growth import Step
from pgmm.inference.grammar.shards import ShardedProblem
from pgmm.inference.methods.point import EM
from pgmm.inference.problem import Problem, Result
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.scenes import Scenes

ROUND_STEPS = 16  # of EM, before each node's candidates are chosen again


class Reader(Protocol):
    """Makes some scenes when it is called."""

    @property
    def shard(self) -> int:
        """How many one run of the program should take."""

    def __len__(self) -> int: ...

    def __getitem__(self, some: slice) -> Self: ...

    def __call__(self) -> Scenes: ...


@dataclass(frozen=True, eq=False)
class InitialModel:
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
    """The grammar with the user's appearance, and the run of the user's method."""

    grammar: Grammar
    result: Result


def fit_parameters(initial: InitialModel, config: Configuration, progress: Progress) -> Fitted:
    """Fit the program that is saved. Other methods start from EM, if the structure has grown."""
    grammar = initial.grammar.with_components(appearance=config.appearance)
    every, dp, method = initial.every, config.pursuit.dp, config.method
    parameters, scenes = grammar.supported(initial.parameters), cache(every.__call__)

    def in_shards(start: Parameters) -> Problem:
        firsts = range(0, len(every), every.shard)
        readers = (every[first : first + every.shard] for first in firsts)
        return ShardedProblem(grammar, readers, len(every), start, dp)

    def whole(start: Parameters) -> Problem:
        return GrammarProblem(grammar, scenes(), start, dp).checked()

    usual = whole if config.program else in_shards  # a program's own sites need all the photos
    if isinstance(method, EM) and method.start is None:
        return Fitted(grammar, _in_rounds(method, usual, parameters, config.seed, progress))
    if config.grows:
        parameters = _in_rounds(EM(), usual, parameters, config.seed, progress).parameters
    if isinstance(method, EM):
        return Fitted(grammar, _in_rounds(method, whole, parameters, config.seed, progress))
    return Fitted(grammar, method.run(whole(parameters), seed=config.seed, progress=progress))


def _in_rounds(
    method: EM,
    problem_at: Callable[[Parameters], Problem],
    start: Parameters,
    seed: int,
    progress: Progress,
) -> Result:
    """EM to a point that is stationary under the candidates which that point itself chooses.

    A problem freezes the candidates of its start, so each round of steps gets a new one.
    """
    left = GrammarProblem.max_steps if method.max_steps is None else method.max_steps
    while True:
        steps = replace(method, max_steps=min(left, ROUND_STEPS))
        result = steps.run(problem_at(start), seed=seed, progress=progress)
        taken = len(result.objectives) - 1
        if result.converged and taken == 1 and method.start is None:
            return replace(result, parameters=start, objectives=result.objectives[:1])
        if not (left := left - taken):
            return result
        method, start = replace(method, start=None), result.parameters
