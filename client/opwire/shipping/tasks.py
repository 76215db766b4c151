"""Puts a validation's files, names and examples together."""

import sys
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from opwire_judge.arguments import pack_argument
from opwire_judge.examples import Examples
from opwire_judge.function_validation import FunctionValidation
from opwire_judge.messages.requests import FunctionTask, RangeForm
from opwire_judge.sizes import Dim
from opwire_judge.stored import encoded, pack_tensor
from opwire_kernels.dtypes import as_dtype
from opwire_kernels.errors import InvalidArgument, brief

from .drift import check_constants
from .files import SourceFiles
from .names import name_of


def function_task(asked: FunctionValidation, files: Iterable[object], limit: int) -> FunctionTask:
    """`limit` is the bytes of files that the server takes."""
    is_code = callable(asked.inputs) or isinstance(asked.inputs, str)
    given = {"specification": asked.specification, "candidate": asked.candidate}
    given |= {"inputs": asked.inputs} if is_code else {}
    names = {role: name_of(x, role) for role, x in given.items() if x is not None}
    sources = SourceFiles(list(names.values()), files, limit)
    if any(callable(each) for each in given.values()):
        check_constants(sources.by_path)
    targets = {role: sources.target(name) for role, name in names.items()}
    return FunctionTask(
        files=sources.contents,
        candidate=targets["candidate"],
        specification=targets.get("specification"),
        inputs=targets.get("inputs"),
        examples=msgspec.Raw(encoded(None if is_code else _examples(asked))),
        training={role: modes for role, x in given.items() if (modes := _training_modes(x))},
        folder=sources.folder,
        search=sources.search,
        dims={
            name: RangeForm(int(x.least), int(x.most), int(x.multiple_of))
            if isinstance(x, Dim)
            else list(x)
            for name, x in asked.dims.items()
        },
        dtypes=None if asked.dtypes is None else list(asked.dtypes),
        fixed=list(asked.fixed),
        layouts=bool(asked.layouts),
        time=bool(asked.time),
        replay=asked.replay.read_bytes() if asked.replay else None,
    )


def _training_modes(function: object) -> dict[str, bool]:
    """Of a module and each module in it. The file that makes it need not be what has set them."""
    torch: Any = sys.modules.get("torch")
    module = getattr(function, "__self__", function)
    is_module = torch and isinstance(module, torch.nn.Module)
    return {name: bool(x.training) for name, x in module.named_modules()} if is_module else {}  # type: ignore[attr-defined]


def _examples(asked: FunctionValidation) -> object:
    if asked.inputs is None:
        return None
    return pack_argument(Examples.checked(asked.inputs, asked.dims).given, _packed)


def _packed(value: object) -> dict[str, Any]:
    if isinstance(value, np.ndarray):
        dense = np.array(value, as_dtype(value.dtype), order="C")
        return {"tensor": msgspec.structs.asdict(pack_tensor(dense))}
    # A caller who has PyTorch's tensors has imported it.
    torch: Any = sys.modules.get("torch")
    if torch and isinstance(value, torch.dtype):
        return {"dtype": str(value).removeprefix("torch.")}
    if torch and isinstance(value, torch.Tensor):
        from opwire_judge.traced.stored_tensors import stored_tensor

        stored = msgspec.structs.asdict(stored_tensor(value))
        return {"tensor": stored | {"requires_grad": value.requires_grad}}
    raise InvalidArgument(
        f"validate: an example for a server holds tensors, dtypes, numbers and text, got "
        f"{brief(value)}; make it in a function, and pass that as inputs"
    )
