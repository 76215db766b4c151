"""A schedule as text. All but the source is comments, so the whole of it compiles."""

from collections.abc import Iterable

from ...compiler.plan import Kernel, LibraryCall
from ...dtypes import NAMES
from ...program import Spec
from .generate import groups
from .generate.work import Launch, Work
from .generate.writer import PRELUDE
from .schedule import Schedule, ScheduledStep


def listing(schedule: Schedule) -> str:
    count = schedule.launches
    lines = [f"{count} kernel{'' if count == 1 else 's'}"]
    for number, stage in enumerate(schedule.stages, start=1):
        lines += ["", *_describe(number, stage, schedule)]
    summary = "".join(f"// {line}".rstrip() + "\n" for line in lines)
    sources = [source.text for source in schedule.sources]
    return "\n".join([summary, PRELUDE, *sources]) if sources else summary


def _describe(number: int, stage: ScheduledStep, schedule: Schedule) -> list[str]:
    def named(buffers: Iterable[int]) -> str:
        specs = {buffer: Spec(*schedule.plan.buffers[buffer]) for buffer in buffers}
        return ", ".join(f"%{buffer}: {spec}" for buffer, spec in specs.items()) or "nothing"

    step = stage.step
    if isinstance(step, LibraryCall):
        read, written = [access.buffer for access in step.inputs], [step.output]
    else:
        touched = [access.buffer for access, _ in groups.accesses(step)]
        read, written = touched[len(step.stores) :], touched[: len(step.stores)]
    kind = step.primitive.name if isinstance(step, LibraryCall) else _kind(step)
    return [
        f"group {number}: {', '.join(filter(None, step.ops)) or 'copy'} ({kind})",
        f"  reads {named(read)}",
        f"  writes {named(written)}",
        *(f"  {_work(work)}" for work in stage.work),
    ]


def _kind(kernel: Kernel) -> str:
    if kernel.reduced:
        return f"reduction of {kernel.shape} over axes {kernel.reduced}"
    return f"elementwise over {kernel.shape}"


def _work(work: Work) -> str:
    if isinstance(work, Launch):
        return f"launches {work.source.name}, grid {work.grid}, block {work.block}"
    batch, rows, columns, inner, *dtypes = work.product
    types = " to ".join(NAMES[dtype] for dtype in dict.fromkeys(dtypes))
    return f"calls cuBLAS: {batch} of ({rows}, {inner}) @ ({inner}, {columns}), {types}"
