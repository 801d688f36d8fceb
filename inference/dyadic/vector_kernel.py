"""Vectors of ``LANES`` floats for numba, so that a kernel can keep a row's sums in registers.

On rows as short as these, numba's own loops take twice as long, in checks for overlap and for
remainders. Arrays must be C-ordered, and nothing is checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model

LANES = 16
LIBERTIES = ("contract", "reassoc")
INDEX = ir.IntType(32)

# The decorated function is called without its first argument, which type checkers cannot follow.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


class Vector(types.Type):
    """numba's type for ``LANES`` values of ``dtype``."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane, LANES))  # type: ignore[no-untyped-call]


def _pointer(context: Any, builder: Any, kind: Any, matrix: Any, row: Any, column: Any) -> Any:
    array = context.make_array(kind)(context, builder, matrix)
    offset = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), column)
    vector = context.get_value_type(Vector(kind.dtype))
    return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())


@intrinsic
def load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column : column + LANES]."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, matrix, *values), align=4)

    return Vector(matrix.dtype)(matrix, types.intp, types.intp), generate


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """matrix[row, column : column + LANES] = vector."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _pointer(context, builder, matrix, *values[:3]), align=4)

    return types.void(matrix, types.intp, types.intp, vector), generate


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    """The number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)(None)
        for lane in range(LANES):
            vector = builder.insert_element(vector, values[0], INDEX(lane))
        return vector

    return Vector(number)(number), generate


@intrinsic
def add_product(typing: Any, total: Any, first: Any, second: Any) -> Any:
    """total + first × second."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(values[0], builder.fmul(*values[1:], flags=LIBERTIES), flags=LIBERTIES)

    return total(total, total, total), generate


@intrinsic
def scaled_ratio(typing: Any, scale: Any, above: Any, below: Any) -> Any:
    """scale × above / below."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fdiv(builder.fmul(*values[:2]), values[2])

    return scale(scale, scale, scale), generate


@intrinsic
def dot(typing: Any, first: Any, second: Any) -> Any:
    """The sum of the lanes' products."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = builder.fmul(*values, flags=LIBERTIES)
        while half := lanes.type.count // 2:
            halves = (ir.VectorType(INDEX, half)([*range(at, at + half)]) for at in (0, half))
            parts = (builder.shuffle_vector(lanes, lanes, chosen) for chosen in halves)
            lanes = builder.fadd(*parts, flags=LIBERTIES)
        return builder.extract_element(lanes, INDEX(0))

    return first.dtype(first, first), generate
