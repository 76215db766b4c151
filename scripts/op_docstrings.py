"""An op's public docstring: its meaning, its arguments, and an example with the real result."""

import functools
import textwrap
from types import SimpleNamespace

import numpy as np

import opwire as ow
from opwire_kernels import dtypes
from opwire_kernels.ops import OPS, Op

WIDTH = 92
FAMILIES = {
    dtypes.FLOATS: "floats",
    dtypes.NUMBERS: "numbers",
    dtypes.ORDERED: "numbers or bools",
    dtypes.ALL: "any dtype",
    dtypes.INTEGERS: "integers",
    (*dtypes.INTEGERS, dtypes.BOOL): "integers or bools",
}
SAMPLE_TENSORS = ["[-0.5, 0.0, 0.75]", "[2.0, -4.0, 0.75]"]
"""For an op whose definition has no example of its own."""

# What an attribute's name means in every op. An op's own text explains the others.
MEANINGS = {
    "axis": "Where to work, counted from the end if negative",
    "ceil_mode": "Whether a last window may hang over the edge",
    "data_format": "The order of the axes",
    "dilation": "The distance between a window's elements",
    "eps": "What is added under the square root",
    "groups": "How many independent groups the channels form",
    "keepdims": "Whether reduced axes stay, with size 1",
    "padding": "How much is added on each side",
    "stride": "The distance between windows",
    "window": "The size of a window",
}


def docstring(op: Op) -> str:
    arguments = [
        f"{name}: {(_attribute if name in op.kinds else _tensor)(op, name)}."
        for name in op.parameters
    ]
    listed = [
        textwrap.fill(each, WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for each in arguments
    ]
    example = textwrap.indent(_example(op), " " * 4)
    meaning = "\n\n".join(map(_fitted, op.doc.split("\n\n")))
    return "\n".join([meaning, "", "Args:", *listed, "", "Example:", example, ""])


def _fitted(paragraph: str) -> str:
    """A method's docstring is indented further than its definition's."""
    fits = max(map(len, paragraph.splitlines())) <= WIDTH
    return paragraph if fits else textwrap.fill(paragraph, WIDTH)


def _tensor(op: Op, name: str) -> str:
    position = op.tensors.index(name)
    allowed = op.own_dtypes.get(position, op.dtypes)
    family = FAMILIES.get(allowed) or " or ".join(dtypes.NAMES[dtype] for dtype in allowed)
    if op.variadic:
        return f"A list of tensors of {family}"
    first = min(set(range(len(op.tensors))) - set(op.own_dtypes))
    if position > first and position not in op.own_dtypes:
        family = f"the dtype of `{op.tensors[first]}`"
    for other in op.other_dtypes.get(position, ()):
        family += f", or {dtypes.NAMES[other]}{' beside a half type' * (other == dtypes.FLOAT32)}"
    return f"A tensor of {family}{', or None' * (position >= op.required)}"


def _attribute(op: Op, name: str) -> str:
    expected = op.kinds[name].expected
    if name in MEANINGS:
        return f"{MEANINGS[name]}: {expected}"
    return expected[0].upper() + expected[1:]


def _example(op: Op) -> str:
    call = op.example or f"ow.{op.name}({', '.join(SAMPLE_TENSORS[: op.required])})"
    # Through `call`, since a new op has no method yet.
    ops = SimpleNamespace(**{name: functools.partial(ow.place("cpu").call, name) for name in OPS})
    try:
        return f">>> {call}\n{eval(call, {'np': np, 'ow': ops})!r}"
    except ow.OpwireError as error:
        raise SystemExit(
            f"{call} fails ({error}). End the docstring of {op.name}'s definition with a blank "
            f"line and a call that works, as `>>> ow.{op.name}(...)`."
        ) from None
