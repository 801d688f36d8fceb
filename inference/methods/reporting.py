"""Telling the user that a method did not converge."""

import warnings

from sklearn.exceptions import ConvergenceWarning

from pgmm._runtime.errors import PgmmWarning
from pgmm.inference.problem import Result

REMEDIES = {
    "svi": "the ELBO was still rising; give more steps, as Variational(steps=2000) does",
    "gibbs": "the chains did not settle; give more warmup and draws, and see pgmm.diagnose",
    "nuts": "the chains did not mix, or diverged; give more draws, and see pgmm.diagnose",
}


class NotConvergedWarning(PgmmWarning, ConvergenceWarning):  # type: ignore[misc]
    """A method ran out of steps."""


def warn_unless_converged(result: Result) -> None:
    """Say what went wrong and what to change."""
    if not result.converged:
        usual = f"{result.method} did not converge in its steps; raise max_steps"
        warnings.warn(REMEDIES.get(result.method, usual), NotConvergedWarning, stacklevel=4)
