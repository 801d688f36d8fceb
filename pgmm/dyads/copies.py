"""Classes that came out as copies of one another."""

from scipy.sparse.csgraph import connected_components
from torch import Tensor

from pgmm.dyads.fitted import FittedDyads, normalised

# Squared Hellinger distances. Between them, clusters are copies if a row cannot tell them apart.
SAME, DISTINCT = 1e-6, 2e-3
SHOWN = 5  # groups


def describe_copies(fitted: FittedDyads) -> str | None:
    """A warning's text, if some classes have the same P(y|class)."""
    fit, (weights, items) = fitted.rows.fits[0], fitted.rows.mixtures[0]
    members = fitted.rows.memberships.T * fitted.x_share + 1e-300
    if len(items) != len(members):  # a tree's leaf blends the nodes on its path
        items = normalised(members) @ weights @ items
    rows, columns = (fitted.training.total / size for size in fitted.training.shape)
    sides = [("classes", "-k", items, rows if "cluster" in fit.memberships else 1)]
    if "y_cluster" in fit.memberships:
        given_y = normalised(fit.parameters["association"].T * members.sum(1))
        sides.append(("clusters of y", "--ky", given_y, columns))
    for name, option, distributions, length in sides:
        if groups := _groups(distributions, length):
            distinct = len(distributions) - sum(len(group) - 1 for group in groups)
            return (
                f"some {name} are copies of each other ({', '.join(map(str, groups[:SHOWN]))}), so "
                f"only {distinct} of the {len(distributions)} differ; give fewer ({option})"
            )
    return None


def _groups(distributions: Tensor, length: float) -> list[list[int]]:
    """``length`` observations tell two apart by about 4 × length × their distance, in nats."""
    roots, limit = distributions.sqrt(), min(max(1 / (4 * length), SAME), DISTINCT)
    count, labels = connected_components((1 - roots @ roots.T < limit).numpy(), directed=False)
    groups = ((labels == label).nonzero()[0].tolist() for label in range(count))
    return [group for group in groups if len(group) > 1]
