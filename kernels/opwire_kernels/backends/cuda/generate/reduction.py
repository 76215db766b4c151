"""Kernels with reductions: along rows or down columns, in registers or in loops."""

import math

from ....compiler.plan import Access, Kernel, Load, Reduce
from ....dtypes import FLOATS
from ....primitives.reductions import SUM
from ..device import WARP_SIZE
from . import geometry, groups
from .geometry import BLOCK
from .passes import Pass, per_row_values, plan_passes
from .sweep import Sweeper, Walk
from .tiling import WIDE_BLOCK, Tiling, choose_tiling
from .work import Launch, Memory
from .writer import Writer, literal

_ENOUGH_BLOCKS = 512
"""With fewer, a large GPU cannot keep its memory busy."""
_SPLIT_BLOCKS = 4096
"""What a split aims for: enough waves of blocks that an unfilled last one costs little."""
_TRIPS_WORTH_SPLITTING = 16
_TRIPS_PER_PART = 4
_WORTH_PEELING = 2**22


def reduction(kernel: Kernel, memory: Memory) -> list[Launch]:
    """One launch, or two stages where rows are too few and too long for one."""
    kernel = groups.arranged(kernel, groups.largest_access(kernel))
    tiling, passes = choose_tiling(kernel), groups.count_passes(kernel)
    if passes > 1 and _is_large_total(kernel):
        return [x for stage in groups.peel(kernel, memory) for x in reduction(stage, memory)]
    if passes == 1 and tiling.blocks < _ENOUGH_BLOCKS and tiling.trips >= _TRIPS_WORTH_SPLITTING:
        parts = min(_SPLIT_BLOCKS // tiling.blocks, tiling.trips // _TRIPS_PER_PART)
        first, second = groups.split(kernel, memory, parts)
        stages = [(first, parts), (second, 1)] if second.stores else [(first, parts)]
        return [_Template(stage, memory, choose_tiling(stage)).launch(n) for stage, n in stages]
    return [_Template(kernel, memory, tiling).launch(parts=1)]


def _is_large_total(kernel: Kernel) -> bool:
    """Whether it turns a large tensor into single numbers, which one block would do slowly.

    `logsumexp` of one long row looks the same, but like `softmax` it is one launch at any width.
    """
    return (
        kernel.reduced[0] == 0
        and "logsumexp" not in kernel.ops
        and math.prod(kernel.shape) >= _WORTH_PEELING
        and all(groups.is_per_row(store.access, kernel.reduced) for store in kernel.stores)
    )


class _Template:
    """Writes one arranged kernel. A per-row value is an array: a thread may have several rows."""

    def __init__(self, kernel: Kernel, memory: Memory, tiling: Tiling) -> None:
        self.kernel, self.tiling = kernel, tiling
        self.kept = kernel.reduced[0]
        self.per_thread = tiling.rows_per_thread
        self.k = "k" if self.per_thread > 1 else "0"
        self.column_vector = tiling.vector // self.per_thread
        self.row_rank = geometry.padded_rank(self.kept, least=3)
        self.column_rank = geometry.padded_rank(len(kernel.reduced))
        self.passes = plan_passes(kernel, tiling.resident)
        name = "columns" if tiling.down_columns else "rows" if tiling.resident else "long_rows"
        index = geometry.index_dtype(access.layout for access, _ in groups.accesses(kernel))
        self.writer = Writer(name, index, tiling.bounds)
        axis = self.kept - 1 if tiling.down_columns else -1
        self.sweeper = Sweeper(self.writer, kernel, memory, axis)

    def launch(self, parts: int) -> Launch:
        self._find_row()
        self._per_row(passes_done=0)
        for done, step in enumerate(self.passes, start=1):
            self.writer.line(f"// Pass {done} over the row.")
            self._pass(step)
            self._per_row(done)
        self._store_rows()
        return self.writer.launch((self.tiling.blocks, parts, 1), self.tiling.block)

    def _find_row(self) -> None:
        writer, tiling, shape = self.writer, self.tiling, self.kernel.shape
        rows = geometry.sizes_in_packs(shape[: self.kept], self.per_thread)
        columns = geometry.sizes_in_packs(shape[self.kept :], self.column_vector)
        writer.counts(rows=tiling.rows, width=tiling.width)
        writer.table("row_space", geometry.space(rows, self.row_rank, writer.index))
        writer.table("column_space", geometry.space(columns, self.column_rank, writer.index))
        lane, team = "yx" if tiling.down_columns else "xy"
        cells = BLOCK * self.per_thread if tiling.down_columns else WIDE_BLOCK // WARP_SIZE
        writer.text(f"""
            __shared__ ow::u64 cells[{cells}];
            const I lane = threadIdx.{lane}, lanes = blockDim.{lane};
            const I row = I(blockIdx.x) * I(blockDim.{team}) + I(threadIdx.{team});
            // Threads past the last row stay, with no elements: barriers and shuffles need them.
            const I count = row < rows ? width : 0;
            const auto row_at = ow::locate(row_space, row < rows ? row : 0);
        """)
        pointers = [
            (f"in{v}", load.access) for v, load in self.sweeper.loads(range(len(self.kernel.body)))
        ]
        pointers += [(f"out{n}", store.access) for n, store in enumerate(self.kernel.stores)]
        for name, access in pointers:
            steps = geometry.steps_in_packs(access.layout.strides[: self.kept], self.per_thread)
            writer.table(f"{name}_rows", geometry.strides(steps, self.row_rank))
            writer.line(f"{name} += ow::offset(row_at, {name}_rows);")

    def _address(self, name: str, access: Access) -> str:
        if self.column_rank == 1 and self.column_vector > 1 and access.layout.strides[-1] == 1:
            return f"{name} + at.at[0] * {self.column_vector}"
        steps = geometry.steps_in_packs(access.layout.strides[self.kept :], self.column_vector)
        self.writer.table(f"{name}_columns", geometry.strides(steps, self.column_rank))
        return f"{name} + ow::offset(at, {name}_columns)"

    def _each_row(self, statement: str) -> str:
        return f"OW_EACH(k, {self.per_thread}) {statement}" if self.per_thread > 1 else statement

    def _define(self, c_type: str, name: str, expression: str) -> None:
        if self.per_thread == 1:
            self.writer.line(f"{c_type} {name}[1] = {{{expression}}};")
        else:
            self.writer.line(f"{c_type} {name}[{self.per_thread}];")
            self.writer.line(self._each_row(f"{name}[k] = {expression};"))

    def _per_row(self, passes_done: int) -> None:
        sweeper = self.sweeper
        for value in per_row_values(self.kernel, passes_done):
            instruction = self.kernel.body[value]
            if isinstance(instruction, Load):
                read = sweeper.read(instruction.access, self.per_thread, f"in{value}")
                self.writer.line(f"const auto x{value} = {read};")
                sweeper.names[value] = sweeper.element(
                    f"x{value}", instruction.access, self.per_thread
                )
            else:
                self._define(sweeper.c_type(value), f"v{value}", sweeper.expression(value))
                sweeper.names[value] = f"v{value}[{self.k}]"

    def _pass(self, step: Pass) -> None:
        for value, reduce in step.reductions:
            identity = literal(reduce.primitive.identity(reduce.dtype), reduce.dtype)
            self._define(self.sweeper.c_type(value), f"v{value}", identity)
            self.sweeper.names[value] = f"v{value}[{self.k}]"
        if self.tiling.resident:
            self._sweep(step, "lane")
        else:
            self._loop(step)
        for value, reduce in step.reductions:
            self._combine(value, reduce)

    def _sweep(self, step: Pass, first: str) -> None:
        sweeper, index = self.sweeper, f"{first} + item * lanes"
        position = f"ow::locate(column_space, {index})"
        walk = Walk(
            self.tiling.items, self.tiling.vector, f"{index} < count", position, self._address
        )
        deferred = step.deferred(self.kernel) if self.tiling.resident else []
        sweeper.load(walk, step.values, deferred)
        accumulate = []
        for value, reduce in step.reductions:
            so_far, element = sweeper.name(value), sweeper.name(reduce.operand)
            accumulate.append(f"{so_far} = {_combined(reduce, so_far, element)};")
        sweeper.compute(walk, step.values, step.stores, step.outliving, accumulate, deferred)

    def _loop(self, step: Pass) -> None:
        """Blocks with the same blockIdx.x take turns along the row, as parts of a split."""
        write, k = self.writer.line, self.k
        sums = [value for value, reduce in step.reductions if _rounds(reduce)]
        write(*(f"ow::Total<{self.sweeper.c_type(v)}> total{v}[{self.per_thread}];" for v in sums))
        stretch = f"{self.tiling.items} * lanes"
        start, advance = f"I(blockIdx.y) * {stretch} + lane", f"I(gridDim.y) * {stretch}"
        write('_Pragma("unroll 1")')
        with self.writer.block(f"for (I first = {start}; first < count; first += {advance})"):
            self._sweep(step, "first")
            write(*(self._each_row(f"total{v}[{k}].add(v{v}[{k}]), v{v}[{k}] = 0;") for v in sums))
        write(*(self._each_row(f"v{v}[{k}] = total{v}[{k}].value();") for v in sums))

    def _combine(self, value: int, reduce: Reduce) -> None:
        c_type = self.sweeper.c_type(value)
        combine = f"[]({c_type} a, {c_type} b) {{ return {_combined(reduce, 'a', 'b')}; }}"
        if self.tiling.down_columns:
            self.writer.line(f"ow::across_y(v{value}, cells, {combine});")
        else:
            self.writer.line(f"v{value}[0] = ow::across_x(v{value}[0], cells, {combine});")

    def _store_rows(self) -> None:
        stores = [
            (number, store.value)
            for number, store in enumerate(self.kernel.stores)
            if groups.is_per_row(store.access, self.kernel.reduced)
        ]
        if not stores:
            return
        write = self.writer.line
        with self.writer.block("if (lane == 0 && row < rows)"):
            write(f"const I part = I(blockIdx.y) * rows * {self.per_thread};")
            for number, value in stores:
                write(f"ow::Pack<{self.sweeper.c_type(value)}, {self.per_thread}> y{number};")
                write(self._each_row(f"y{number}.set({self.k}, {self.sweeper.name(value)});"))
                write(f"ow::store(out{number} + part, y{number});")


def _combined(reduce: Reduce, a: str, b: str) -> str:
    return reduce.primitive.combine.cuda.format(a, b)


def _rounds(reduce: Reduce) -> bool:
    """Whether it is a sum whose error would grow with the length of a thread's loop."""
    return reduce.primitive is SUM and reduce.dtype in FLOATS
