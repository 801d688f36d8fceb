"""The names of the parameters' axes, and renumbering the classes along them."""

from torch import Tensor

from pgmm.models.families.base import Parameters

CLUSTER, Y_CLUSTER, NODE = "cluster", "y_cluster", "node"
AXES = {
    "aspect_given_x": ("x", CLUSTER),
    "y_given_aspect": (CLUSTER, "y"),
    "cluster_probability": (CLUSTER,),
    "y_given_cluster": (CLUSTER, "y"),
    "y_cluster_probability": (Y_CLUSTER,),
    "association": (CLUSTER, Y_CLUSTER),
    "y_given_node": (NODE, "y"),
    "y_given_background": ("y",),
    "background_probability": ("background_or_not",),
    "effects": ("term", CLUSTER),
    **dict.fromkeys(("x_concentration", "y_concentration", "urn_concentration"), ()),
}


def axes_of(site: str) -> tuple[str, ...]:
    """A hierarchy's ``level_probability.N`` has the leaves whose paths have N nodes."""
    depth = site.partition(".")[2]
    return ("x", f"{CLUSTER}_{depth}", f"level_{depth}") if depth else AXES[site]


def renumbered(parameters: Parameters, axis: str, order: Tensor) -> Parameters:
    """The same fit, in which class k is the one that was ``order[k]``."""
    return {
        site: value.index_select(axes.index(axis), order)
        if axis in (axes := axes_of(site))
        else value
        for site, value in parameters.items()
    }
