"""Reverse-mode gradients. Rules emit ordinary primitives, so backward passes fuse too."""

from collections.abc import Iterable, Sequence

from ..dtypes import ALL_FLOATS, compute_dtype
from ..errors import Internal
from ..primitives.base import Part, Value, ancestry, constant, no_gradient, working_for
from ..primitives.movement import embedded


def gradients(seeds: Sequence[tuple[Value, Value]], inputs: Iterable[Value]) -> list[Value | None]:
    """The gradients of `inputs`, given (output, its gradient) pairs. None where not a float."""
    inputs = list(inputs)
    order = ancestry((output for output, _ in seeds), until=inputs)
    ends = {x for x in inputs if x.dtype in ALL_FLOATS}
    active = set(ends)
    for value in order:
        varies = value.primitive.vjp is not no_gradient and value.dtype in ALL_FLOATS
        if varies and not active.isdisjoint(value.operands):
            active.add(value)

    # Running totals stay wide, so a half tensor used many times has its gradient rounded once.
    totals: dict[Value, Value] = {}
    parts: dict[Value, list[Part]] = {}

    def contribute(pairs: Iterable[tuple[Value, Value | Part | None]]) -> None:
        for value, gradient in pairs:
            if isinstance(gradient, Part):
                parts.setdefault(value, []).append(gradient)
            elif gradient is not None and value in active:
                wide = gradient.astype(compute_dtype(value.dtype))
                totals[value] = totals[value] + wide if value in totals else wide

    def total(value: Value) -> Value:
        if value not in totals:
            return constant(0, value.shape, value.dtype)
        return totals[value].astype(value.dtype)

    contribute(seeds)
    for value in reversed(order):
        if value in parts:
            contribute([(value, embedded(parts.pop(value), value.shape))])
        if value not in totals or not value.operands or value in ends:
            continue
        if (rule := value.primitive.vjp) is None:
            raise Internal(f"{value.op}: the primitive {value.primitive} has no gradient rule")
        with working_for(value.op and f"{value.op} gradient"):
            found = rule(total(value), value, *value.operands, **value.params)
            contribute(zip(value.operands, found, strict=True))
    return [total(x) if x.dtype in ALL_FLOATS else None for x in inputs]
