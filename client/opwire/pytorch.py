"""Validation against a PyTorch function. PyTorch is imported only when that is asked for."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from opwire_judge.options import JudgeOptions
from opwire_judge.reports.report import Report
from opwire_judge.sizes import Dims
from opwire_judge.verdicts import Comparison
from opwire_kernels.dtypes import NAMES, as_dtype
from opwire_kernels.errors import DeviceUnavailable, InvalidArgument, brief
from opwire_kernels.executor import LocalExecutor

from .places import Place

if TYPE_CHECKING:
    import torch


def validate_function(
    specification: object,
    candidate: object,
    place: Place | str | None,
    dtypes: Sequence[object] | None,
    inputs: object,
    dims: Dims,
    fixed: Sequence[str],
    layouts: bool,
    grad: bool | None,
    options: JudgeOptions,
) -> Report:
    """`validate`, where the specification is a PyTorch function, a module or a file."""
    if candidate is None:
        raise InvalidArgument("validate: a PyTorch specification needs a candidate to judge")
    device = _device(place)
    from opwire_judge.traced.cases import CaseOptions
    from opwire_judge.traced.open_example import FunctionSetup
    from opwire_judge.traced.pairing import Pairings
    from opwire_judge.traced.runs import judge_function

    setup = FunctionSetup(
        Pairings(specification, candidate, inputs, dims, options.seed),
        CaseOptions(options.seed, device, fixed, layouts, grad),
        Comparison(options.rules.allow, options.rules.slack, strict=False),
    )
    names = None if dtypes is None else list(dict.fromkeys(map(_dtype_name, dtypes)))
    return judge_function(setup, names, options.level, options.progress)


def replay_function(
    file: Path, specification: str | None, candidate: str, inputs: str | None, device: str | None
) -> Report:
    """Runs a saved failure of a PyTorch function again."""
    where = _device(device)
    from opwire_judge.traced import runs, saved

    return runs.replay_function(saved.load(file, where), specification, candidate, inputs)


def _dtype_name(dtype: object) -> str:
    """PyTorch's own dtypes are taken too."""
    text = str(dtype).strip().lower()
    is_text = isinstance(dtype, str) or text.startswith("torch.")
    return NAMES[as_dtype(text.removeprefix("torch.") if is_text else dtype)]


def _device(place: Place | str | None) -> "torch.device":
    if absent := [name for name in ("torch", "psutil") if not importlib.util.find_spec(name)]:
        raise DeviceUnavailable(
            f"a PyTorch specification needs {' and '.join(absent)}: install opwire's extra `torch`"
        )
    if isinstance(place, Place):
        if not isinstance(executor := place._executor, LocalExecutor):
            raise InvalidArgument(
                "validate: a PyTorch candidate runs in this process, so its place must be local"
            )
        place = executor.device.kind if executor.device_name == "auto" else executor.device_name
    if not isinstance(place, str | None):
        raise InvalidArgument(f"validate: expected a place from `place`, got {brief(place)}")
    from opwire_judge.traced.runs import torch_device

    return torch_device(place or "auto")
