"""Describes strided operands as the device's matrix product wants them."""

from ....compiler.plan import Access, LibraryCall
from ..device import Product
from .work import Multiply, Operand, PlanMemory


def matmul(call: LibraryCall, memory: PlanMemory) -> list[Multiply]:
    a, b = call.inputs
    batch, rows, inner = a.layout.shape
    dtypes = memory.buffers[a.buffer].dtype, memory.buffers[call.output].dtype
    product = Product(batch, rows, b.layout.shape[2], inner, *dtypes)
    return [Multiply(_operand(a, memory), _operand(b, memory), call.output, product)]


def _operand(access: Access, memory: PlanMemory) -> Operand:
    (batch, rows, columns), (batch_stride, row_stride, column_stride), _ = access.layout
    by_rows = (columns == 1 or column_stride == 1) and (rows == 1 or row_stride >= columns)
    if by_rows:
        leading = row_stride if rows > 1 else columns
    else:
        leading = column_stride if columns > 1 else rows
    start, _ = memory.operand(access)
    return Operand(start, leading, batch_stride if batch > 1 else 0, not by_rows)
