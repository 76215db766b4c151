"""Writes the files that list ops, from the registry. `--check` fails if one is out of date."""

import subprocess
import sys
import textwrap
from pathlib import Path

from opwire_kernels import dtypes
from opwire_kernels.ops import OPS, Op

ROOT = Path(__file__).resolve().parent.parent
NOTICE = "Generated from the registry by `make generate`; do not edit."
FAMILIES = {dtypes.FLOATS: "F", dtypes.NUMBERS: "N", dtypes.ALL: "A", (dtypes.BOOL,): "bool"}

METHODS = f'''"""Every op as a typed method. {NOTICE}"""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from numpy.typing import DTypeLike

TensorLike: TypeAlias = Any
"""An array, nested lists, a Python scalar, another framework's CPU tensor, or a traced value."""
OpResult = TypeVar("OpResult")


class Ops(Generic[OpResult]):
    """The op namespace of places and batches."""

    def _op(self, name: str, values: Sequence[Any], attrs: Mapping[str, Any]) -> OpResult:
        raise NotImplementedError

    def _flat(self, name: str, tensors: Any) -> Sequence[Any]:
        raise NotImplementedError
'''


def method(op: Op) -> str:
    required, optional = op.tensors[: op.required], op.tensors[op.required :]
    hint = "Sequence[TensorLike]" if op.variadic else "TensorLike"
    parameters = ["self", *(f"{name}: {hint}" for name in required), "/"]
    parameters += [f"{name}: TensorLike | None = None" for name in optional]
    parameters += [
        f"{name}: {kind.hint}" + (f" = {op.defaults[name]!r}" if name in op.defaults else "")
        for name, kind in op.kinds.items()
    ]
    tensors = f"({', '.join(op.tensors)}{',' * (len(op.tensors) == 1)})"
    if op.variadic:
        tensors = f"self._flat({op.name!r}, {op.tensors[0]})"
    attrs = ", ".join(f"{name!r}: {name}" for name in op.attributes)
    doc = op.doc + "\n" * ("\n" in op.doc)
    body = f'"""{doc}"""\nreturn self._op({op.name!r}, {tensors}, {{{attrs}}})'
    text = f"def {op.name}({', '.join(parameters)}) -> OpResult:\n{textwrap.indent(body, '    ')}"
    return textwrap.indent(text, "    ")


def functions() -> str:
    names = sorted(OPS)
    head = f'"""Every op as a function on `place("auto")`. {NOTICE}"""\n\nfrom .default import AUTO'
    return "\n".join([head, f"__all__ = {names}", *(f"{name} = AUTO.{name}" for name in names)])


def table() -> str:
    rows = [
        f"| `{op.signature}` | {FAMILIES[op.dtypes]} | {' '.join(op.doc.split())} |"
        for _, op in sorted(OPS.items())
    ]
    legend = [
        f"- **{letter}**: {', '.join(dtypes.NAMES[dtype] for dtype in family)}"
        for family, letter in FAMILIES.items()
        if len(family) > 1
    ]
    intro = (
        f"opwire has {len(OPS)} ops. In a signature, tensors come before the `;` and attributes "
        "after it.\nEach runs on every device, forward and gradient, in the dtypes given. The "
        "rules that they share are\nin [semantics.md](semantics.md)."
    )
    head = ["| op | dtypes | meaning |", "|---|---|---|"]
    return "\n".join([f"<!-- {NOTICE} -->", "# Ops", "", intro, "", *legend, "", *head, *rows, ""])


def formatted(source: str) -> str:
    for tool in (["check", "--quiet", "--fix", "--select=RUF022"], ["format"]):
        command = [sys.executable, "-m", "ruff", *tool, "--stdin-filename=generated.py"]
        source = subprocess.check_output(command, input=source, text=True, cwd=ROOT)
    return source


def main() -> int:
    methods = "\n\n".join([METHODS, *(method(op) for _, op in sorted(OPS.items()))])
    files = {
        "client/opwire/_ops.py": formatted(methods),
        "client/opwire/_functions.py": formatted(functions()),
        "docs/ops.md": table(),
    }
    stale = [
        n for n, text in files.items() if not (ROOT / n).exists() or (ROOT / n).read_text() != text
    ]
    if "--check" in sys.argv[1:]:
        for name in stale:
            print(f"{name} is out of date: run `make generate`")
        return 1 if stale else 0
    for name in stale:
        (ROOT / name).write_text(files[name])
    return 0


if __name__ == "__main__":
    sys.exit(main())
