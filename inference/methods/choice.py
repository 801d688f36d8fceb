"""From the ``inference=`` argument to a method."""

from pgmm._runtime.errors import InputError
from pgmm.inference.methods.base import Method
from pgmm.inference.methods.gibbs import Gibbs
from pgmm.inference.methods.nuts import NUTS
from pgmm.inference.methods.point import EM, MAP, GradientEM
from pgmm.inference.methods.variational import Variational

METHODS = {kind.name: kind for kind in (EM, GradientEM, MAP, Variational, NUTS, Gibbs)}


def as_method(inference: object) -> Method:
    """A method as it is, or the one of that name with its defaults."""
    if isinstance(inference, Method):
        return inference
    if not (isinstance(inference, str) and inference in METHODS):
        raise InputError(
            f"inference must be one of {[*METHODS]}, or an object such as pgmm.inference.MAP(), "
            f"not {inference!r}"
        )
    return METHODS[inference]()
