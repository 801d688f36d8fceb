"""Short vectors of floats for numba, so that a kernel can keep its sums in registers.

On rows as short as ours, numba's own loops take several times as long, in checks for overlap and
for remainders; docs/speed.md has what a whole run gains. Vectors take ``+ - * /`` with each other
and with numbers; those of counts take ``+ -``, and wrap around. Arrays must be C-ordered, and
no index is checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LIBERTIES = ("contract",)
INDEX = ir.IntType(32)
REGISTER = 64 if "+avx512f" in binding.get_host_cpu_features().flatten() else 32  # bytes
FRACTION_BITS, BIAS = {32: 23, 64: 52}, {32: 127, 64: 1023}
LOG_TERMS, EXP_TERMS = {32: 5, 64: 10}, {32: 8, 64: 13}  # errors are then about one rounding

# The decorated function is called without its first argument, which type checkers cannot follow.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


class Vector(types.Type):
    """numba's type for ``lanes`` values of ``dtype``."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, _vector_of(lane, kind.lanes))  # type: ignore[no-untyped-call]


def _vector_of(lane: Any, lanes: int) -> Any:
    return ir.VectorType(lane, lanes)


def _vectors(context: Any, builder: Any, kind: Vector, kinds: Any, values: Any) -> list[Any]:
    """The values, with each number put into every lane."""

    def spread(own: Any, value: Any) -> Any:
        lane, empty = context.cast(builder, value, own, kind.dtype), context.get_value_type(kind)
        first = builder.insert_element(empty(None), lane, INDEX(0))
        return builder.shuffle_vector(first, first, _vector_of(INDEX, kind.lanes)(None))

    return [v if k == kind else spread(k, v) for k, v in zip(kinds, values, strict=True)]


def _pointer(context: Any, builder: Any, signature: Any, values: Any, lanes: int) -> Any:
    kind, kinds = signature.args[:2]
    array = context.make_array(kind)(context, builder, values[0])
    pairs = zip(cgutils.unpack_tuple(builder, values[1]), kinds, strict=True)
    index = [context.cast(builder, *pair, types.intp) for pair in pairs]
    first = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(
        first, _vector_of(context.get_value_type(kind.dtype), lanes).as_pointer()
    )


def loader(count: int, in_bytes: bool = False, whole: bool = False) -> Callable[..., Any]:
    """``load(array, index)``: this many values. Counts become float32, unless kept ``whole``."""

    @intrinsic
    def load(typing: Any, array: Any, index: Any) -> Any:
        lanes = 8 * count // array.dtype.bitwidth if in_bytes else count
        converted = array.dtype == types.uint16 and not whole
        kind = Vector(types.float32 if converted else array.dtype, lanes)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            loaded = builder.load(_pointer(context, builder, signature, values, lanes), align=2)
            same = kind.dtype == array.dtype
            return loaded if same else builder.uitofp(loaded, context.get_value_type(kind))

        return kind(array, index), generate

    return load


def spreader(lanes: int) -> Callable[..., Any]:
    """``spread(value)``: so many lanes of float64, from a number or from such a vector."""

    @intrinsic
    def spread(typing: Any, value: Any) -> Any:
        kind = Vector(types.float64, lanes)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _vectors(context, builder, kind, signature.args, values)[0]

        return kind(value), generate

    return spread


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """The reverse of a load."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _pointer(context, builder, signature, values, vector.lanes), 2)

    return (types.void(array, index, vector), generate) if array.dtype == vector.dtype else None


def _arithmetic(function: Any, instruction: str) -> None:
    def typer(first: Any, second: Any) -> Any:
        return next((kind for kind in (first, second) if isinstance(kind, Vector)), None)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        both = _vectors(context, builder, signature.return_type, signature.args, values)
        if isinstance(signature.return_type.dtype, types.Integer):
            return getattr(builder, instruction.removeprefix("f"))(*both)
        return getattr(builder, instruction)(*both, flags=LIBERTIES)

    type_callable(function)(lambda context: typer)
    for kinds in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *kinds)(generate)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in "", "i":
        _arithmetic(getattr(operator, _prefix + _name), _instruction)


type_callable(operator.neg)(
    lambda context: lambda value: value if isinstance(value, Vector) else None
)
lower_builtin(operator.neg, Vector)(lambda context, builder, _, values: builder.fneg(values[0]))


@intrinsic
def filled(typing: Any, like: Any, number: Any) -> Any:
    """A vector of the same type, with the number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _vectors(context, builder, like, signature.args, values)[1]

    return like(like, number), generate


@intrinsic
def if_below(typing: Any, value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """A choice in each lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, second, *options = _vectors(context, builder, value, signature.args, values)
        return builder.select(builder.fcmp_ordered("<", first, second), *options)

    return value(value, limit, then, otherwise), generate


@intrinsic
def any_below(typing: Any, value: Any, limit: Any) -> Any:
    """Whether that holds in some lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        mask = builder.fcmp_ordered("<", *_vectors(context, builder, value, signature.args, values))
        bits = builder.bitcast(mask, ir.IntType(value.lanes))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(value, limit), generate


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        [lanes] = values
        while half := lanes.type.count // 2:
            halves = (_vector_of(INDEX, half)([*range(at, at + half)]) for at in (0, half))
            lanes = builder.fadd(*(builder.shuffle_vector(lanes, lanes, part) for part in halves))
        return builder.extract_element(lanes, INDEX(0))

    return vector.dtype(vector), generate


@intrinsic
def atan2(typing: Any, y: Any, x: Any) -> Any:
    """The C library's, a lane at a time. It is for float64."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, angles = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 2), values[0]
        function = cgutils.get_or_insert_function(builder.module, kind, "atan2")
        for lane in map(INDEX, range(y.lanes)):
            angle = builder.call(function, [builder.extract_element(v, lane) for v in values])
            angles = builder.insert_element(angles, angle, lane)
        return angles

    return (y(y, x), generate) if x == y and y.dtype == types.float64 else None


class _Lanes:
    """Writes the instructions of an elementary function."""

    def __init__(self, builder: Any, kind: Vector, value: Any) -> None:
        self.builder, self.bits, self.lanes = builder, kind.dtype.bitwidth, kind.lanes
        self.real, self.whole = value.type, _vector_of(ir.IntType(self.bits), kind.lanes)
        self.shift = self.whole([FRACTION_BITS[self.bits]] * self.lanes)

    def number(self, value: float) -> Any:
        return self.real([float(value)] * self.lanes)

    def call(self, name: str, *values: Any) -> Any:
        kind = ir.FunctionType(self.real, [self.real] * len(values))
        name = f"llvm.{name}.v{self.lanes}f{self.bits}"
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, values)

    def series(self, coefficients: list[float], value: Any) -> Any:
        result = self.number(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            result = self.call("fmuladd", result, value, self.number(coefficient))
        return result

    def exp(self, value: Any) -> Any:
        builder = self.builder
        # Adding this rounds to a whole number, and leaves its exponent in the lowest bits.
        rounding = self.number(1.5 * 2 ** FRACTION_BITS[self.bits] + BIAS[self.bits])
        rounded = self.call("fmuladd", value, self.number(1 / math.log(2)), rounding)
        power = builder.shl(builder.bitcast(rounded, self.whole), self.shift)
        rest = self.call(
            "fmuladd", builder.fsub(rounding, rounded), self.number(math.log(2)), value
        )
        series = self.series([1 / math.factorial(n) for n in range(EXP_TERMS[self.bits])], rest)
        return builder.fmul(series, builder.bitcast(power, self.real))

    def log(self, value: Any) -> Any:
        builder, one = self.builder, self.number(1)
        bits, least = (builder.bitcast(v, self.whole) for v in (value, self.number(0.5**0.5)))
        exponent = builder.ashr(builder.sub(bits, least), self.shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, self.shift)), self.real)
        t = builder.fdiv(builder.fsub(mantissa, one), builder.fadd(mantissa, one))
        odd = [2 / (2 * n + 1) for n in range(LOG_TERMS[self.bits])]
        whole = builder.fmul(builder.sitofp(exponent, self.real), self.number(math.log(2)))
        return self.call("fmuladd", t, self.series(odd, builder.fmul(t, t)), whole)


def _elementary(write: Callable[[_Lanes, Any], Any]) -> Callable[..., Any]:
    @intrinsic
    def apply(typing: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return write(_Lanes(builder, vector, values[0]), values[0])

        return vector(vector), generate

    return apply


def _built_in(name: str) -> Callable[..., Any]:
    return _elementary(lambda lanes, value: lanes.call(name, value))


# exp and log hold only where the argument and the result are normal, finite numbers.
exp, log = _elementary(_Lanes.exp), _elementary(_Lanes.log)
absolute, sqrt, cos, sin = map(_built_in, ("fabs", "sqrt", "cos", "sin"))
