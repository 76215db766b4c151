"""One record per op: its maths, gradient, budget and samples."""

from opwire_kernels.errors import UnknownOp, brief, suggestion

from ..records import Reference
from . import arithmetic, exponentials, functions, layers, products, reductions, shapes

REFERENCES: dict[str, Reference] = {
    reference.name: reference
    for family in (
        functions,
        arithmetic,
        reductions,
        shapes,
        exponentials,
        layers,
        products,
    )
    for reference in family.REFERENCES
}


def lookup(op: str) -> Reference:
    if op not in REFERENCES:
        raise UnknownOp(f"no op is named {brief(op)}{suggestion(str(op), REFERENCES)}")
    return REFERENCES[op]
