"""Back ends run plans. `numpy` is the CPU's; `cuda` serves both a GPU and the simulator."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from ..compiler.plan import Plan
from ..jobs import Allocate, Device, KernelJob, Outcome, Result, Tensor

Task: TypeAlias = tuple[Any, Sequence[Tensor]]
"""What `prepare` made of a plan, and the tensors for its input buffers (with any strides)."""


class Backend(Protocol):
    """One device. Safe to share between threads."""

    device: Device

    def prepare(self, plan: Plan) -> Any:
        """Per-plan work that needs no device and no compiler. The executor caches the value."""

    def run(self, tasks: Sequence[Task], allocate: Allocate) -> list[Outcome]:
        """For each task, its error or a `Result` whose `outputs` are the plan's `results`.

        Host results live in memory from `allocate`. A task that fails does not stop the others.
        """

    def launch(self, job: KernelJob, allocate: Allocate) -> Result:
        """Runs a user's kernel, or raises."""
