"""Validation against a PyTorch function. PyTorch is imported only if it is to run here."""

import importlib.util
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from opwire_judge import saved
from opwire_judge.function_validation import FunctionValidation
from opwire_judge.options import JudgeOptions, checked_rules
from opwire_judge.reports.render.progress import progress_bar
from opwire_judge.reports.report import Report, ReportHeading
from opwire_judge.supervision import Supervisor
from opwire_kernels.dtypes import NAMES, as_dtype
from opwire_kernels.errors import DeviceUnavailable, InvalidArgument, brief
from opwire_kernels.executor import LocalExecutor

from .judging import remote_executor
from .places import Place

if TYPE_CHECKING:
    import torch


def validate_function(
    asked: FunctionValidation,
    place: Place | str | None,
    files: Iterable[object],
    where: str,
    options: JudgeOptions,
) -> Report:
    """`validate`, where the specification is a PyTorch function, a module or a file."""
    if asked.candidate is None:
        raise InvalidArgument("validate: a PyTorch specification needs a candidate to judge")
    if where == ("client" if remote_executor(place) else "server"):
        raise InvalidArgument(
            "validate: a PyTorch candidate is judged where it runs, which is on the server for a "
            f'remote place and here for any other; leave out judge="{where}"'
        )
    return _judged(asked, place, files, options, options.heading(asked.dtypes or ()))


def replay_function(
    file: Path,
    specification: str | None,
    candidate: str,
    inputs: str | None,
    place: Place | str | None,
    files: Iterable[object] = (),
) -> Report:
    """Runs a saved failure of a PyTorch function again."""
    header = saved.decoded(file, saved.FileBase, lambda stored: stored)
    options = JudgeOptions.checked(
        header.seed, "standard", checked_rules(header.allow, header.slack)
    )
    asked = FunctionValidation(specification, candidate, inputs, replay=file)
    heading = ReportHeading(header.seed, "replay", header.allow, header.slack, None)
    return _judged(asked, place, files, options, heading)


def _judged(
    asked: FunctionValidation,
    place: Place | str | None,
    files: Iterable[object],
    options: JudgeOptions,
    heading: ReportHeading,
) -> Report:
    if executor := remote_executor(place):
        from .remote.judging import judge_candidate

        return heading.report(*judge_candidate(executor, asked, files, options), None)
    device = _device(place)
    from opwire_judge.traced.runs import judge_function

    with progress_bar(options.progress) as show:
        return heading.report(*judge_function(asked, device, options, Supervisor(show)), None)


def dtype_names(dtypes: Sequence[object]) -> list[str]:
    """Each once. A name may be written as PyTorch prints it."""

    def name(dtype: object) -> str:
        if isinstance(dtype, str):
            dtype = dtype.strip().lower().removeprefix("torch.")
        return NAMES[as_dtype(dtype)]

    return list(dict.fromkeys(map(name, dtypes)))


def _device(place: Place | str | None) -> "torch.device":
    if absent := [name for name in ("torch", "psutil") if not importlib.util.find_spec(name)]:
        raise DeviceUnavailable(
            f"a PyTorch specification needs {' and '.join(absent)}: install opwire's extra "
            "`torch`, or pass the place of a server that has it"
        )
    if isinstance(place, Place) and isinstance(executor := place._executor, LocalExecutor):
        place = executor.device.kind if executor.device_name == "auto" else executor.device_name
    if not isinstance(place, str | None):
        raise InvalidArgument(
            f"validate: expected a place from `place` or `connect`, got {brief(place)}"
        )
    from opwire_judge.traced.runs import torch_device

    return torch_device(place or "auto")
