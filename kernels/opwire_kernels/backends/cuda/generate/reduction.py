"""Kernels with reductions: along rows or down columns, in registers or in loops."""

from collections.abc import Iterable, Sequence

from ....compiler import rewrite
from ....compiler.plan import Access, Kernel, Load, Reduce, Store
from ....dtypes import FLOATS
from ....primitives.elementwise import ADD
from ..device import WARP_SIZE
from . import geometry, groups
from .geometry import BLOCK
from .packing import Packing
from .passes import RowPass, per_row_values, plan_passes
from .sweep import PackAddressing, PackWriter, along
from .tiling import WIDE_BLOCK, RowTiling
from .work import Launch, PlanMemory
from .writer import SourceWriter, literal


def reduction(kernel: Kernel, memory: PlanMemory, tiling: RowTiling, parts: int = 1) -> Launch:
    """For an arranged kernel. With `parts`, so many blocks share each row of a split one."""
    return _ReductionWriter(kernel, memory, tiling).launch(parts)


class _ReductionWriter:
    """Writes one arranged kernel. A per-row value is an array: a thread may have several rows."""

    def __init__(self, kernel: Kernel, memory: PlanMemory, tiling: RowTiling) -> None:
        self.kernel, self.tiling = kernel, tiling
        self.kept = kernel.reduced[0]
        self.per_thread = tiling.rows_per_thread
        self.k = "k" if self.per_thread > 1 else "0"
        self.column_vector = tiling.packing.vector // self.per_thread
        self.row_rank = geometry.padded_rank(self.kept, least=3)
        self.column_rank = geometry.padded_rank(len(kernel.reduced))
        self.passes = plan_passes(kernel, tiling.resident)
        name = "columns" if tiling.down_columns else "rows" if tiling.resident else "long_rows"
        index = geometry.index_dtype(access.layout for access, _ in groups.accesses(kernel))
        self.writer = SourceWriter(name, index, tiling.bounds)
        self.sweeper = PackWriter(self.writer, kernel, memory)

    def launch(self, parts: int) -> Launch:
        self._find_row()
        self._per_row(passes_done=0)
        for done, step in enumerate(self.passes, start=1):
            self.writer.line(f"// Pass {done} over the row.")
            self._pass(step, backwards=done % 2 == 0)
            self._per_row(done)
        self._store_rows()
        return self.writer.launch((self.tiling.blocks, parts, 1), self.tiling.block)

    def _find_row(self) -> None:
        writer, tiling, shape = self.writer, self.tiling, self.kernel.shape
        rows = geometry.sizes_in_packs(shape[: self.kept], self.per_thread)
        columns = geometry.sizes_in_packs(shape[self.kept :], self.column_vector)
        writer.counts(rows=tiling.rows, width=shape[-1] if tiling.packing.phase else tiling.width)
        writer.table("row_space", geometry.space(rows, self.row_rank, writer.index))
        writer.table("column_space", geometry.space(columns, self.column_rank, writer.index))
        lane, team = "yx" if tiling.down_columns else "xy"
        cells = BLOCK * self.per_thread if tiling.down_columns else WIDE_BLOCK // WARP_SIZE
        if any(step.reductions for step in self.passes):
            writer.line(f"__shared__ ow::u64 cells[{cells}];")
        writer.text(f"""
            const I lane = threadIdx.{lane}, lanes = blockDim.{lane};
            const I row = I(blockIdx.x) * I(blockDim.{team}) + I(threadIdx.{team});
            // Threads past the last row stay, with no elements: barriers and shuffles need them.
            I count = row < rows ? width : 0;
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
        if phase := tiling.packing.phase:
            name, vector = next(n for n, x in pointers if x == phase), tiling.packing.vector
            writer.counts(phase=phase.layout.offset % vector)
            writer.text(f"""
                // The row has `head` elements before its packs, and `ends` outside them in all.
                const I head = -(phase + ow::offset(row_at, {name}_rows)) & {vector - 1};
                const I ends = count ? head + (count - head) % {vector} : 0;
                count = (count - ends) / {vector};
            """)

    def _address(self, name: str, access: Access) -> str:
        if self.tiling.packing.phase:
            return along(f"(head + at.at[0] * {self.column_vector})")(name, access)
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
                packing = self.tiling.packing if self.tiling.down_columns else Packing(-1)
                sweeper.declare(value, packing, items=1)
                read = sweeper.read(instruction, packing, f"in{value}")
                self.writer.line(f"x{value}[0] = {read};")
            else:
                self._define(sweeper.c_type(value), f"v{value}", sweeper.expression(value))
                sweeper.names[value] = f"v{value}[{self.k}]"

    def _pass(self, step: RowPass, backwards: bool) -> None:
        for value, reduce in step.reductions:
            identity = literal(reduce.primitive.identity(reduce.dtype), reduce.dtype)
            self._define(self.sweeper.c_type(value), f"v{value}", identity)
            self.sweeper.names[value] = f"v{value}[{self.k}]"
        if self.tiling.resident:
            self._sweep(step, self._packs_from("lane"))
        else:
            self._loop(step, backwards)
        self._remember_leaders(step)
        for value, reduce in step.reductions:
            if reduce.leader is not None:
                self._rebase(reduce, [self.sweeper.name(value)])
            self._combine(value, reduce)

    def _packs_from(self, first: str) -> PackAddressing:
        index, tiling = f"{first} + item * lanes", self.tiling
        position = f"ow::locate(column_space, {index})"
        return PackAddressing(
            tiling.items, tiling.packing, f"{index} < count", position, self._address
        )

    def _sweep(self, step: RowPass, walk: PackAddressing) -> None:
        """Reductions that follow an extremum come second, once it has taken in these packs."""
        sweeper = self.sweeper
        deferred = step.deferred(self.kernel) if self.tiling.resident else []
        sweeper.load(walk, step.values, deferred)
        self._remember_leaders(step)
        leading = [each for each in step.reductions if each not in step.followers]
        self._fold(step, walk, leading, step.stores, deferred)
        for value, reduce in step.followers:
            total = f"total{value}[{self.k}]"
            held = [f"{total}.sum", f"{total}.lost"] if _rounds(reduce) else [sweeper.name(value)]
            self._rebase(reduce, held)
        if step.followers:
            self._fold(step, walk, step.followers)

    def _fold(
        self,
        step: RowPass,
        walk: PackAddressing,
        reductions: Sequence[tuple[int, Reduce]],
        stores: Sequence[tuple[int, Store]] = (),
        deferred: Sequence[int] = (),
    ) -> None:
        """Takes the packs that have been loaded into some of a pass's reductions and stores."""
        roots = [reduce.operand for _, reduce in reductions] + [store.value for _, store in stores]
        others = set(range(len(self.kernel.body))).difference(step.values)
        values = rewrite.needed(self.kernel.body, roots, others)

        def accumulate() -> list[str]:
            name = self.sweeper.name
            return [f"{name(v)} = {_combined(x, name(v), name(x.operand))};" for v, x in reductions]

        self.sweeper.compute(walk, values, stores, step.outliving, accumulate, deferred)

    def _remember_leaders(self, step: RowPass) -> None:
        for leader in sorted({x.leader for _, x in step.followers if x.leader is not None}):
            self._define(self.sweeper.c_type(leader), f"old{leader}", self.sweeper.name(leader))

    def _rebase(self, reduce: Reduce, partials: Iterable[str]) -> None:
        """From what their leader was when it was remembered to what it is now."""
        assert reduce.leader is not None and reduce.primitive.rebase
        extrema = f"old{reduce.leader}[{self.k}]", self.sweeper.name(reduce.leader)
        for partial in partials:
            rebased = reduce.primitive.rebase.cuda.format(partial, *extrema)
            self.writer.line(self._each_row(f"{partial} = {rebased};"))

    def _loop(self, step: RowPass, backwards: bool) -> None:
        """Blocks with the same blockIdx.x take turns along the row, as parts of a split.

        Every second pass goes `backwards`, so that it starts with what the cache still has.
        """
        write, k = self.writer.line, self.k
        sums = [value for value, reduce in step.reductions if _rounds(reduce)]
        write(*(f"ow::Total<{self.sweeper.c_type(v)}> total{v}[{self.per_thread}];" for v in sums))
        carry = [self._each_row(f"total{v}[{k}].add(v{v}[{k}]), v{v}[{k}] = 0;") for v in sums]
        if self.tiling.packing.phase:
            element = along(f"(lane < head ? lane : lane + count * {self.column_vector})")
            with self.writer.block("if (blockIdx.y == 0 && lane < ends)"):
                self._sweep(step, PackAddressing(1, Packing(-1), "true", None, element))
                write(*carry)
        trip = f"({self.tiling.items} * lanes)"
        course = f"I(blockIdx.y) * {trip} + lane; first < count; first += I(gridDim.y) * {trip}"
        if backwards:
            course = f"(count - 1) / {trip} * {trip} + lane; first >= 0; first -= {trip}"
        write('_Pragma("unroll 1")')
        with self.writer.block(f"for (I first = {course})"):
            self._sweep(step, self._packs_from("first"))
            write(*carry)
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
            if rewrite.is_per_row(store.access, self.kernel.reduced)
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
    return reduce.primitive.combine is ADD and reduce.dtype in FLOATS
