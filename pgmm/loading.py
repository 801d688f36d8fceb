"""Opening a model file of either family."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName
from pgmm._runtime.locks import exclusive
from pgmm.io.migrations import Content
from pgmm.io.storage import DAMAGE, read_file

if TYPE_CHECKING:
    from pgmm.dyads.base import DyadicModel
    from pgmm.features.attributed import Extractor
    from pgmm.inference.dyadic.initialiser import Initialiser
    from pgmm.models.families.priors import Priors
    from pgmm.models.grammar.appearance import Appearance
    from pgmm.models.grammar.geometry import Geometry


@exclusive()
def load(
    path: PathName,
    *,
    features: "Extractor | None" = None,
    geometry: "Geometry | None" = None,
    appearance: "Appearance | None" = None,
    factors: Mapping[str, Any] | None = None,
    priors: "Priors | None" = None,
    program: Any = None,
) -> Any:
    """Read a model file, as the estimator that saved it, or a ``Result`` that ``save`` wrote.

    It holds no code, so give again any component that you wrote yourself.
    """
    content = read_file(path, "grammar", "dyads", "result")
    if content[0]["kind"] == "result":
        from pgmm.io.result_files import restore_result

        return restore_result(path, content)
    if content[0]["kind"] == "grammar":
        from pgmm.grammar.estimator import load_grammar

        own = {"features": features, "geometry": geometry, "appearance": appearance}
        return load_grammar(path, content, **own, factors=factors, priors=priors, program=program)
    if any(component is not None for component in (features, geometry, appearance)):
        raise InputError(
            f"{os.fspath(path)}: holds a dyads file, which takes only factors=, priors= and "
            "program="
        )
    return load_dyadic(path, content, factors, priors, program)


def load_dyadic(
    path: PathName,
    content: Content | None = None,
    factors: Mapping[str, Any] | None = None,
    priors: "Priors | None" = None,
    program: Any = None,
) -> "DyadicModel":
    """Read a file that must hold a dyadic model."""
    from pgmm.dyads.base import DyadicModel
    from pgmm.dyads.estimators import ESTIMATORS
    from pgmm.dyads.files import KIND, layout_in, restore_fitted
    from pgmm.inference.dyadic.own_initialiser import initialiser_for

    header, arrays = content or read_file(path, KIND)
    try:
        own = header["model"] == DyadicModel.name
        if (factors or priors) if own else program is not None:
            wrong = "factors= or priors=" if own else "program="
            raise InputError(f"{os.fspath(path)}: was fitted without {wrong}; leave that out")
        if own:
            model = DyadicModel(program, **header["arguments"])
            initialiser: Initialiser = initialiser_for(program, layout_in(header))
        else:
            model = ESTIMATORS[header["model"]](**header["arguments"], factors=factors)
            initialiser = model._initialiser()
        model._model = restore_fitted(path, header, arrays, initialiser, priors)
        model._arguments, model.priors = header["arguments"], model.program_.priors or None
        if model._fitted.covariate_names:
            model.set_params(covariates=[*model._fitted.covariate_names])
        model.set_params(text=model._fitted.preprocessor.text)
        model.summary()
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(f"{os.fspath(path)}: damaged ({error!r}); fit the model again") from error
    return model
