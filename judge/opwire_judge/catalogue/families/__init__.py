"""One record for each op, in a file named as the one that holds the op's definition."""

from opwire_kernels.errors import UnknownOp, brief, suggestion

from ..records import Reference
from . import (
    activations,
    arithmetic,
    attention,
    bits,
    convolution,
    functions,
    images,
    indexing,
    layers,
    logic,
    products,
    reductions,
    resampling,
    shapes,
    sorting,
)

REFERENCES: dict[str, Reference] = {
    reference.name: reference
    for family in (
        activations,
        arithmetic,
        attention,
        bits,
        convolution,
        functions,
        images,
        indexing,
        layers,
        logic,
        products,
        reductions,
        resampling,
        shapes,
        sorting,
    )
    for reference in family.REFERENCES
}


def lookup(op: str) -> Reference:
    if op not in REFERENCES:
        raise UnknownOp(f"no op is named {brief(op)}{suggestion(str(op), REFERENCES)}")
    return REFERENCES[op]
