"""From the estimator's arguments and preset to the components that learning uses."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pgmm.features.attributed import Extractor
from pgmm.features.errors import InputError
from pgmm.features.sift import KadirBradySift
from pgmm.inference.pursuit.settings import Pursuit
from pgmm.models.grammar.appearance import GaussianAppearance
from pgmm.models.grammar.clutter import Clutter, ExponentialClutter, PoissonClutter
from pgmm.models.grammar.conditional import ConditionalGeometry
from pgmm.models.grammar.geometry import Geometry
from pgmm.models.grammar.triplet_vector import TripletVectorGeometry


@dataclass(frozen=True)
class Preset:
    """What is used wherever the user gives nothing."""

    pose: str
    geometry: type[Geometry]
    appearance: GaussianAppearance
    clutter: Clutter
    background: str
    pursuit: Pursuit


PRESETS = {
    None: Preset(
        "upright", ConditionalGeometry, GaussianAppearance(), PoissonClutter(), "generic", Pursuit()
    ),
    "paper": Preset(
        "any",
        TripletVectorGeometry,
        GaussianAppearance(dimensions=15),
        ExponentialClutter(),
        "uniform",
        Pursuit(words=150, triplets=1000),
    ),
}


@dataclass(frozen=True)
class Recipe:
    """The estimator's arguments, checked and completed."""

    extractor: Extractor
    geometry: Geometry
    appearance: GaussianAppearance
    clutter: Clutter
    background: Any
    pursuit: Pursuit

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Recipe":
        """Fill in ``GrammarModel``'s arguments from its preset."""
        pose, extractor = arguments["pose"], arguments["features"]
        _require("preset", arguments["preset"], arguments["preset"] in [*PRESETS], "'paper'")
        _require("pose", pose, pose in (None, "upright", "any"), "'upright' or 'any'")
        for name, least in (("max_aspects", 1), ("seed", 0)):
            value = arguments[name]
            valid = hasattr(value, "__index__") and least <= value < 2**32
            _require(name, value, valid, f"a whole number from {least} to 2**32 - 1")
        preset = PRESETS[arguments["preset"]]

        def given(name: str, kind: type, default: Any) -> Any:
            value = default if arguments[name] is None else arguments[name]
            _require(name, value, isinstance(value, kind), f"a {kind.__name__}")
            return value

        turning = (pose or preset.pose) == "any"
        geometry = given("geometry", Geometry, preset.geometry(rotation_invariant=turning))
        if pose and geometry.rotation_invariant != turning:
            raise InputError(f"pose={pose!r} contradicts {geometry}; give only one of them")
        if extractor == "sift":
            extractor = KadirBradySift(oriented=geometry.oriented)
        _require("features", extractor, isinstance(extractor, Extractor), "'sift' or an Extractor")
        if geometry.oriented and not extractor.oriented:
            raise InputError(
                "this geometry needs orientations, and the extractor gives none; "
                "use an oriented extractor, or pose='upright'"
            )
        return cls(
            extractor,
            geometry,
            given("appearance", GaussianAppearance, preset.appearance),
            preset.clutter,
            given("background", object, preset.background),
            given("pursuit", Pursuit, preset.pursuit),
        )


def _require(name: str, value: Any, valid: bool, expected: str) -> None:
    if not valid:
        raise InputError(f"{name} must be {expected}, not {value!r}")
