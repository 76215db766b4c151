"""One fault, as reports show it."""

import os
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opwire_kernels.dtypes import Array
from opwire_kernels.program import Spec

from ..catalogue.precision import widen
from ..text import assignments, printable

Number = float | int | bool

_MOST_ELEMENTS_SHOWN = 16


@dataclass(frozen=True, eq=False, kw_only=True)
class Failure:
    """A wrong answer, on the smallest case found that still gives it. `print` it for a summary.

    Args:
        op: The op's name, or "program" for a check of a whole program.
        dtype: The name of the dtype under test.
        attrs: The attributes that differ from their default.
        kind: The kind of fault, such as "value", "nan", "shape" or "changed-input".
        message: What is wrong, in words.
        stage: "forward" or "gradient".
        gradient_of: The input whose gradient is wrong.
        node: For a program, the node's number in its listing.
        case: The label of the case in which the fault was found, before it was shrunk.
        inputs: The shrunk case's tensors by name, with `grad_output` for a gradient.
        index: The worst element. It and the next five are unset for faults that have none.
        input: The inputs' values at the worst element, for those that line up with it.
        got: The worst element's value.
        expected: Its right value.
        error: The distance between those two.
        budget: The error that it was allowed.
        seed: The seed of the validation.
        device: What ran, in words.
        traceback: Where a candidate raised, crashed or hung; otherwise empty.
        output: The end of what a candidate on a server printed during this case.

    Example:
        >>> report = ow.validate("neg", candidate=np.abs, dtypes=["int8"], seed=1)
        >>> failure = report.failures[0]
        >>> failure.kind, failure.got == -failure.expected, failure.inputs["x"].shape
        ('value', True, (1,))
    """

    op: str
    dtype: str
    attrs: Mapping[str, Any]
    kind: str
    message: str
    stage: str
    gradient_of: str | None
    node: int | None
    case: str
    inputs: Mapping[str, Array] = field(repr=False)
    index: tuple[int, ...] | None
    input: Mapping[str, Number]
    got: Number | None
    expected: Number | None
    error: float | None
    budget: float | None
    seed: int
    device: str
    traceback: str = ""
    output: str = ""
    _file: bytes = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the case, tensors included, as a file for `opwire replay`, and returns its path.

        Args:
            path: The file to write. Missing folders are made.

        Example:
            >>> report = ow.validate("neg", candidate=np.abs, dtypes=["int8"], seed=1)
            >>> report.failures[0].save("neg.opwire").exists()
            True
        """
        return write_file(path, self._file)

    @property
    def title(self) -> str:
        """One line that names the call, the stage and the kind of fault."""
        node = "" if self.node is None else f"node %{self.node}: "
        attrs = f"({assignments(self.attrs)})" if self.attrs else ""
        stage = f"gradient of {self.gradient_of}" if self.gradient_of else self.stage
        return printable(f"{node}{self.op}{attrs}, {self.dtype}, {stage}: {self.kind}")

    @property
    def details(self) -> str:
        """The message, the inputs, and where the fault was found."""
        lines = [self.message]
        if self.input:
            lines.append(f"input there: {assignments(self.input)}")
        for name, tensor in self.inputs.items():
            shown = tensor.size == 1 and name in self.input
            lines.append(f"{name}: {_form(tensor)}{'' if shown else _values(tensor)}")
        for title, text in (("traceback", self.traceback), ("output", self.output)):
            lines += [f"{title}:", textwrap.indent(text.rstrip(), "  ")] * bool(text.strip())
        lines.append(f'from the case "{self.case}"; seed {self.seed}; on {self.device}')
        return printable("\n".join(lines))

    def __str__(self) -> str:
        return f"{self.title}\n{textwrap.indent(self.details, '  ')}"


def write_file(path: str | os.PathLike[str], content: bytes) -> Path:
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content)
    return target


def _form(tensor: Array) -> str:
    text = str(Spec(tensor.shape, tensor.dtype))
    if not tensor.flags.c_contiguous:
        text += f" with strides {[stride // tensor.itemsize for stride in tensor.strides]}"
    return text


def _values(tensor: Array) -> str:
    if not 0 < tensor.size <= _MOST_ELEMENTS_SHOWN:
        return ""
    return f" = {widen(tensor).tolist()}"
