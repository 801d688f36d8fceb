"""How large a dyadic fit may be."""

import json
import math
from dataclasses import replace

from pgmm._runtime.errors import InputError
from pgmm._runtime.limits import check_memory, memory_size
from pgmm.features.tables.table import check_label_text
from pgmm.inference.dyadic.learning import Plan
from pgmm.models.dyadic.dyads import Dyads

MOST_PARAMETERS = 2**31
COPIES, MEMBER_COPIES = 12, 4  # of the parameters that a fit holds, and each further member
LABELS_AT_ONCE = 10_000
LEAST_CLASSES = 16  # that the kernels' tables are padded to


def within_limits(plan: Plan, dyads: Dyads, is_tree: bool) -> Plan:
    """Refuse sizes that are given and too large, and keep those that are chosen small enough."""
    check_label_text(len('"0", ') * sum(dyads.shape))
    text = 0
    for side in dyads.x_labels, dyads.y_labels:
        for start in range(0, len(side), LABELS_AT_ONCE):
            text += len(json.dumps([*map(str, side[start : start + LABELS_AT_ONCE])]))
            check_label_text(text)

    def parameters(classes: int) -> float:
        sizes = [size or classes for size in plan.sizes] * 2
        depth = math.log2(sizes[0]) / 2 + 2 if is_tree else 1
        return depth * sum(
            n * max(k, LEAST_CLASSES) for n, k in zip(dyads.shape, sizes, strict=False)
        )

    def size(classes: int) -> float:
        copies = COPIES + MEMBER_COPIES * (plan.ensemble - 1)
        return copies * dyads.count.element_size() * parameters(classes)

    what = "{:,} x by {:,} y with {} classes".format(*dyads.shape, plan.sizes[0] or "any")
    what += f", in {plan.ensemble:,} fits," * (plan.ensemble > 1)
    remedy = "give fewer classes (-k) or fits (--ensemble), or drop rare labels"
    if plan.ensemble * parameters(1) > MOST_PARAMETERS:
        raise InputError(f"{what} need over {MOST_PARAMETERS:,} parameters; {remedy}")
    check_memory(size(1), what, remedy)
    most = plan.max_classes
    while size(most) > memory_size() or plan.ensemble * parameters(most) > MOST_PARAMETERS:
        most //= 2
    return replace(plan, max_classes=most)
