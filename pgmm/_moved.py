"""Import paths of earlier releases. Each gives the very objects of the modules that replace it."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "datasets": "io.datasets",
    "escaping": "io.escaping",
    "features.album": "features.photo_set",
    "features.cache": "features.cached _runtime.cache",
    "features.cluster": "_runtime.cluster",
    "features.columns": "features.tables.columns",
    "features.counts": "features.tables.counts",
    "features.decoding": "features.images.decoding",
    "features.delimited": "features.tables.delimited",
    "features.dinov2": "features.extractors.dinov2",
    "features.dinov2_network": "features.extractors.dinov2_network",
    "features.documents": "features.tables.documents features.tables.texts",
    "features.duplicates": "features.images.duplicates",
    "features.errors": "_runtime.errors",
    "features.limits": "_runtime.limits",
    "features.orientation": "features.extractors.orientation",
    "features.photos": "features.images.files",
    "features.records": "features.tables.records features.tables.cells",
    "features.resources": "_runtime.resources _runtime.threads _runtime.work",
    "features.runtime": "_runtime.kernels _runtime.progress _runtime.cache _runtime.files",
    "features.saliency": "features.extractors.saliency",
    "features.saliency_kernel": "features.extractors.saliency_kernel",
    "features.sheets": "features.tables.sheets",
    "features.sift": "features.extractors.sift",
    "features.table": "features.tables.table",
    "features.table_files": "features.tables.files",
    "features.table_input": "features.tables.inputs",
    "features.text": "features.tables.text",
    "features.textures": "features.tables.textures",
    "features.vector_kernel": "_runtime.vector_kernel",
    "features.views": "features.extractors.views",
    "features.wide": "features.tables.wide",
    "features.working": "features.images.frames",
    "grammar.coco": "detection.coco",
    "grammar.detection": "detection.records",
    "grammar.drawing": "detection.drawing",
    "grammar.evaluation": "detection.evaluation",
    "grammar.recipe": "grammar.choices",
    "inference.ascent": "inference.methods.ascent",
    "inference.charts": "inference.methods.coordinates",
    "inference.coordinates": "inference.methods.bijections",
    "inference.dp": "inference.handlers.chain",
    "inference.dp.by_node": "inference.handlers.chain.by_node",
    "inference.dp.by_step": "inference.handlers.chain.by_step",
    "inference.dp.handler": "inference.handlers.chain.handler",
    "inference.dp.kernel": "inference.handlers.chain.kernel",
    "inference.dp.kernel_backend": "inference.handlers.chain.kernel_backend",
    "inference.dp.lattice": "inference.handlers.chain.lattice",
    "inference.dp.posterior": "inference.handlers.chain.posterior",
    "inference.dp.recording": "inference.handlers.chain.recording",
    "inference.dp.tables": "inference.handlers.chain.tables",
    "inference.dp.torch_backend": "inference.handlers.chain.torch_backend",
    "inference.dyadic.by_pair": "inference.handlers.collapse.by_pair",
    "inference.dyadic.handler": "inference.handlers.collapse.handler",
    "inference.dyadic.kernel": "inference.handlers.collapse.kernel",
    "inference.dyadic.mean_field": "inference.handlers.collapse.mean_field",
    "inference.dyadic.recording": "inference.handlers.collapse.recording",
    "inference.dyadic.shard_sums": "inference.handlers.collapse.shard_sums",
    "inference.dyadic.single_kernel": "inference.handlers.collapse.single_kernel",
    "inference.dyadic.sums": "inference.handlers.collapse.sums",
    "inference.em": "inference.methods.em",
    "inference.grammar_em": "inference.grammar.em",
    "inference.grammar_shards": "inference.grammar.shards",
    "inference.hiding": "inference.handlers.outer_stack",
    "inference.m_step": "inference.methods.m_step",
    "inference.pursuit": "inference.grammar.pursuit",
    "inference.pursuit.alignment": "inference.grammar.pursuit.alignment",
    "inference.pursuit.extensions": "inference.grammar.pursuit.extensions",
    "inference.pursuit.journal": "inference.grammar.pursuit.journal",
    "inference.pursuit.ordering": "inference.grammar.pursuit.ordering",
    "inference.pursuit.search": "inference.grammar.pursuit.search",
    "inference.pursuit.settings": "inference.grammar.pursuit.settings",
    "inference.pursuit.structure": "inference.grammar.pursuit.structure",
    "inference.pursuit.triplets": "inference.grammar.pursuit.triplets",
    "inference.pursuit.words": "inference.grammar.pursuit.words",
    "models.bounded": "models.families.bounded",
    "models.conjugate": "models.families.proportions models.families.rate",
    "models.dyadic.product_kernel": "_runtime.sparse_kernel",
    "models.dyadic.shards": "_runtime.sparse",
    "models.family": "models.families.base",
    "models.gaussian_kernel": "models.families.gaussian_kernel",
    "models.large": "_runtime.elementwise",
    "models.priors": "models.families.priors",
    "models.quadratic": (
        "models.families.quadratic models.families.gaussians models.families.von_mises"
    ),
    "models.wishart": "models.families.wishart",
    "pictures": "io.pictures",
    "prior_files": "io.prior_files",
    "storage": "io.storage",
}


def _homes(module: str) -> list[str]:
    homes = MOVED.get(module.removeprefix("pgmm."), "") if module.startswith("pgmm.") else ""
    return [f"pgmm.{home}" for home in homes.split()]


def old_attributes(module: str) -> Callable[[str], Any]:
    """A module's ``__getattr__``, for the submodules and the names that have left it."""

    def find(name: str) -> Any:
        if _homes(f"{module}.{name}"):
            return import_module(f"{module}.{name}")
        homes = map(import_module, _homes(module))
        if name == "__all__" and _homes(module):
            return [each for home in homes for each in vars(home) if not each.startswith("_")]
        for home in () if name.startswith("__") else homes:
            if hasattr(home, name):
                return getattr(home, name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


class OldPaths:
    """The finder and loader of those paths, for ``sys.meta_path``."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        """An old path's, which is a package if others lie under it."""
        if not _homes(name):
            return None
        is_package = any(f"pgmm.{old}".startswith(f"{name}.") for old in MOVED)
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """An empty module serves."""

    def exec_module(self, module: ModuleType) -> None:
        """Make it forward."""
        vars(module)["__getattr__"] = old_attributes(module.__name__)


# First, because an editable install's finder would take a folder of stale bytecode for a package.
sys.meta_path.insert(0, OldPaths())
