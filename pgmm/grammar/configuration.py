"""From the estimator's arguments and preset to the components that learning uses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.features.attributed import Extractor
from pgmm.features.extraction import Source
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.features.extractors.sift import KadirBradySift
from pgmm.grammar.starts import Start
from pgmm.inference.grammar.pursuit.settings import Pursuit
from pgmm.inference.methods.base import Method
from pgmm.inference.methods.choice import as_method
from pgmm.labels.label import Label
from pgmm.models.families.base import is_within
from pgmm.models.families.priors import Priors
from pgmm.models.grammar.appearance import Appearance, GaussianAppearance
from pgmm.models.grammar.background import Background
from pgmm.models.grammar.clutter import Clutter, ExponentialClutter, PoissonClutter
from pgmm.models.grammar.conditional import ConditionalGeometry
from pgmm.models.grammar.factors import Factor
from pgmm.models.grammar.geometry import Geometry
from pgmm.models.grammar.grammar import Components, Grammar
from pgmm.models.grammar.programs import score_scenes
from pgmm.models.grammar.template import Template
from pgmm.models.grammar.triplet_vector import TripletVectorGeometry
from pgmm.models.scene.program import GROUP

VIEW_COST = 12.0  # nats against a mirrored or closer view of sparse features: what clutter gains


@dataclass(frozen=True)
class Preset:
    """What is used wherever the user gives nothing."""

    pose: str
    geometry: Geometry
    appearance: GaussianAppearance
    clutter: Clutter
    background: str
    pursuit: Pursuit
    views: bool = True


PRESETS = {
    None: Preset(
        "upright",
        ConditionalGeometry(),
        GaussianAppearance(),
        PoissonClutter(),
        "generic",
        Pursuit(),
    ),
    "paper": Preset(
        "any",
        # Its 15 numbers have 5 degrees of freedom. A lower floor lets shape drown out appearance.
        TripletVectorGeometry(variance_floor=0.06),
        GaussianAppearance(dimensions=15, signed=True),
        ExponentialClutter(),
        "uniform",
        Pursuit(clusters=1),
        views=False,
    ),
}
BLOBS = replace(
    PRESETS[None],
    # A blob's descriptor only says which part it is on, so every node keeps the same covariance.
    appearance=GaussianAppearance(covariance_strength=1e6),
    pursuit=Pursuit.for_tokens(),
)
BLOB_GEOMETRY = ConditionalGeometry(max_skip=11, clearance=0.2, angled=False)  # any part may hide
UNSIZED_GEOMETRY = ConditionalGeometry(sized=False, clearance=0.4, angled=False)


@dataclass(frozen=True)
class Configuration:
    """The estimator's arguments, checked and completed."""

    extractor: Extractor
    geometry: Geometry
    appearance: Appearance
    clutter: Clutter
    background: Any
    pursuit: Pursuit
    factors: Mapping[str, Factor]
    priors: Priors
    program: Callable[..., Any] | None
    method: Method
    max_aspects: int | None
    categories: int | None
    mirror: bool
    zoom: bool
    start: Start | None
    grows: bool
    kept_background: tuple[str, Background] | None
    seed: int
    layered: bool
    patches: int | None
    labels: Mapping[str, Sequence[Label]] = field(default_factory=dict)  # by the photo's name
    sources: Mapping[str, Source] = field(default_factory=dict)  # all the photos, by name
    complete: bool = False  # whether complete photos teach, and then only the labelled ones

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Configuration":
        """Fill in ``GrammarModel``'s arguments from its start, or else its preset."""
        pose, extractor = arguments["pose"], arguments["features"]
        _require("preset", arguments["preset"], arguments["preset"] in [*PRESETS], "'paper'")
        _require("pose", pose, pose in (None, "upright", "any"), "'upright' or 'any'")
        for name, least, unset in (
            ("max_aspects", 1, [None]),
            ("categories", 1, ["auto"]),
            ("patches", 9, ["auto"]),
            ("seed", 0, []),
        ):
            value = arguments[name]
            valid = least <= value < 2**32 if hasattr(value, "__index__") else value in unset
            _require(
                name,
                value,
                valid,
                " or ".join([f"a whole number from {least} to 2**32 - 1", *map(repr, unset)]),
            )

        def given(name: str, kind: type, default: Any) -> Any:
            value = default if arguments[name] is None else arguments[name]
            _require(
                name,
                value,
                isinstance(value, kind),
                "a dict" if kind is Mapping else f"a {kind.__name__} object",
            )
            return value

        start = arguments["start"]
        if start is not None:
            _require(
                "start", start, hasattr(start, "_as_start"), "a Sketch or a fitted GrammarModel"
            )
            start = start._as_start()
            _check_room(start, arguments)
        own, inherited = start and start.grammar.components, start and start.extractor
        if extractor == "dinov2":
            extractor = inherited if isinstance(inherited, Dinov2) else Dinov2()
        elif extractor == "sift" and inherited:
            extractor = inherited
        if patches := None if arguments["patches"] == "auto" else int(arguments["patches"]):
            if not isinstance(extractor, Dinov2):
                raise InputError("patches (--patches) are DINOv2's; add --features dinov2")
            extractor = replace(extractor, count=patches)
        sized = getattr(extractor, "sized", True)
        if not sized and arguments["preset"]:
            raise InputError("the paper's preset needs sizes and orientations; use SIFT features")
        gridded = getattr(extractor, "gridded", False)
        layered = bool(start.ownership) if start else gridded
        if gridded and not layered:
            raise InputError(
                f"learning with {type(extractor).__name__} cannot start from a sketch, a SIFT "
                "model or a file of format 3; leave out start (--start), and give labels "
                "(--labels) to say what to find"
            )
        preset = BLOBS if layered else PRESETS[arguments["preset"]]
        turning = own.geometry.rotation_invariant if own else preset.pose == "any"
        turning = pose == "any" if pose else turning
        usual = BLOB_GEOMETRY if layered else preset.geometry if sized else UNSIZED_GEOMETRY
        usual = own.geometry if own else usual
        geometry = given("geometry", Geometry, replace(usual, rotation_invariant=turning))
        if pose and geometry.rotation_invariant != turning:
            raise InputError(f"pose={pose!r} contradicts {geometry}; give only one of them")
        if extractor == "sift":
            extractor = KadirBradySift(oriented=geometry.oriented)
        _require(
            "features",
            extractor,
            isinstance(extractor, Extractor),
            "'sift', 'dinov2' or an Extractor",
        )
        if geometry.oriented and not extractor.oriented:
            raise InputError(
                f"this geometry needs orientations, and {type(extractor).__name__} gives none; "
                "use an oriented extractor, such as --features sift, or the pose 'upright', or "
                "ConditionalGeometry(angled=False)"
            )
        keeps = start and start.background and arguments["background"] is None
        factors = dict(given("factors", Mapping, own.factors if own else {}))
        program = arguments["program"] or (own and own.program)
        program = None if program is score_scenes else program
        _require(
            "program", program, not program or callable(program), "a function of two arguments"
        )
        priors = dict(given("priors", Mapping, own.priors if own else {}))
        if not layered and any(is_within(name, GROUP) for name in priors):
            raise InputError(f"the sites of {GROUP!r} are DINOv2's; add features='dinov2'")
        views = preset.views and not (factors or program)  # these may speak of places in the photo
        appearance = given("appearance", Appearance, (own or preset).appearance)
        return cls(
            extractor=extractor,
            geometry=geometry,
            appearance=appearance.like(preset.appearance) if layered else appearance,
            program=program or None,
            clutter=(own or preset).clutter,
            background=given("background", object, preset.background),
            pursuit=given("pursuit", Pursuit, preset.pursuit),
            factors=factors,
            priors=priors,
            method=as_method(arguments["inference"]),
            max_aspects=arguments["max_aspects"] and int(arguments["max_aspects"]),
            categories=None if arguments["categories"] == "auto" else int(arguments["categories"]),
            mirror=given("mirror", bool, views),
            zoom=given("zoom", bool, views),
            start=start,
            grows=start is None or bool(arguments["grow"]),
            kept_background=(start.background, own.background) if keeps else None,
            seed=int(arguments["seed"]),
            layered=layered,
            patches=patches,
        )

    def components(
        self, background: Background, part_covariance: Tensor, feature_count: float
    ) -> Components:
        """The grammar's components, from the arguments and these estimates from the photos.

        A prior that may not fit the structure to be learnt is refused here, before the work.
        """
        components = Components(
            background=background,
            part_covariance=part_covariance,
            feature_count=feature_count,
            geometry=self.geometry,
            appearance=self.appearance.gaussian(),
            clutter=self.clutter,
            factors=self.factors,
            priors=self.priors,
            program=self.program,
        )
        structures = [self.start.grammar.templates] if self.start else []
        if self.grows and self.priors:
            structures += [(Template.ring(3),), (Template.ring(4),) * (self.max_aspects or 4)]
        for templates in structures:
            Grammar(components, templates).families  # noqa: B018
        return components


def _check_room(start: Start, arguments: Mapping[str, Any]) -> None:
    """A start keeps its aspects and the categories that it knows, so fewer cannot be had."""
    aspects, asked = len(start.grammar.templates), arguments["categories"]
    if (arguments["max_aspects"] or aspects) < aspects:
        raise InputError(
            f"the start has {aspects} aspects, and keeps them; raise max_aspects (--max-aspects), "
            "or learn without it"
        )
    count = len(start.label_map.names) if start.label_map else 0
    if count and asked != "auto" and (asked < count if arguments["grow"] else asked != count):
        raise InputError(
            f"the start has {count} categories, and keeps them; leave out categories "
            "(--categories), and merge or split them with pgmm categories"
        )


def _require(name: str, value: Any, valid: bool, expected: str) -> None:
    if not valid:
        raise InputError(f"{name} must be {expected}, not {value!r}")
