"""The job that runs one op."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import msgspec
from msgspec import Raw

from ..compiler.expand import infer
from ..compiler.pipeline import plan_op
from ..compiler.plan import Plan
from ..dtypes import ALL_FLOATS
from ..errors import InvalidArgument, OpwireError
from ..ops import OPS, lookup
from ..program import Attrs, Spec
from .base import PlannedJob, check_tensor, spec_of
from .forms import ABSENT, MANY, Form, FormReader, Name, Plain, TensorForm, read_each
from .results import Tensor

# The limit on jobs is enough to bound lists this short.
_FREE_ENTRIES = 8


class OpJobForm(Form):
    """One op, and its gradients if `grad_outputs` is given."""

    op: Name
    inputs: Annotated[list[TensorForm | None], MANY]
    attrs: Raw = ABSENT
    grad_outputs: Annotated[list[TensorForm | None], MANY] | None = None


@dataclass(slots=True)
class OpJob(PlannedJob):
    """One op. With `grad_outputs`, its gradients too, one for each entry of `inputs`."""

    op: str
    inputs: Sequence[Tensor | None]
    attrs: Attrs
    grad_outputs: Sequence[Tensor | None] | None = None
    """One for each result. It may be None for a result that is not a float."""

    key = kind_name = "op"
    form = OpJobForm
    joins_groups = True

    @property
    def title(self) -> str:
        return self.op

    @classmethod
    def title_on_wire(cls, value: Raw) -> str:
        return msgspec.msgpack.decode(value, type=str) if 1 < len(value) <= 80 else "job"

    @property
    def label(self) -> str:
        return self.op if self.op in OPS else "unknown"

    @property
    def output_count(self) -> int:
        several = self.op in OPS and OPS[self.op].has_several_results
        return len(self.result_specs()) if several else 1

    @property
    def gradient_count(self) -> int | None:
        return None if self.grad_outputs is None else len(self.inputs)

    def result_specs(self) -> tuple[Spec, ...]:
        return infer(self.op, self._input_specs(), self.attrs)

    def signature(self) -> tuple[list[Hashable], Sequence[Tensor | None]]:
        # Attributes as text, since 0.0 == -0.0 and 1 == True.
        parts: list[Hashable] = [self.op, repr(self.attrs) if self.attrs else ""]
        if self.grad_outputs is None:
            return parts, self.inputs
        return [*parts, len(self.inputs)], [*self.inputs, *self.grad_outputs]

    def plan(self) -> Plan:
        op, specs, seeds = lookup(self.op), self._input_specs(), self.grad_outputs
        unseeded = [at for at, seed in enumerate(seeds or ()) if seed is None]
        plan = plan_op(self.op, specs, self.attrs, seeds is not None, unseeded)
        if seeds is not None:
            try:
                self._check_seeds(seeds, plan)
            except OpwireError as error:
                raise op.blame(error) from None
        return plan

    def _input_specs(self) -> list[Spec | None]:
        try:
            return [None if x is None else spec_of(x) for x in self.inputs]
        except OpwireError as error:
            raise lookup(self.op).blame(error) from None

    def _check_seeds(self, seeds: Sequence[Tensor | None], plan: Plan) -> None:
        if len(seeds) != (count := self.output_count):
            raise InvalidArgument(f"expected {count} of grad_outputs, got {len(seeds)}")
        for at, (seed, buffer) in enumerate(zip(seeds, plan.results, strict=False)):
            output = Spec(*plan.buffers[buffer])
            if seed is not None or output.dtype in ALL_FLOATS:
                which = f"[{at}]" if count > 1 else ""
                check_tensor(f"grad_output{which}, like the output,", seed, output)

    def to_wire(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"op": self.op, "inputs": list(self.inputs)}
        if self.attrs:
            fields["attrs"] = Plain(self.attrs)
        if self.grad_outputs is not None:
            fields["grad_outputs"] = list(self.grad_outputs)
        return fields

    @classmethod
    def from_wire(cls, form: OpJobForm, reader: FormReader) -> Self:
        seeds = form.grad_outputs
        entries = len(form.inputs) + len(seeds or ())
        if form.attrs or entries > _FREE_ENTRIES:
            reader.count(entries, form.attrs)
        return cls(
            form.op,
            read_each("inputs", reader.tensor, form.inputs),
            reader.attrs(form.attrs),
            None if seeds is None else read_each("grad_outputs", reader.tensor, seeds),
        )
