"""The client's side of `launch`: from what users pass to a job, and from its result to arrays."""

import dataclasses
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from opwire_kernels.errors import InvalidArgument, KernelWarning, OpwireError, brief
from opwire_kernels.frameworks import is_cupy
from opwire_kernels.jobs import KernelJob, Out, Result
from opwire_kernels.jobs.arguments import ArrayHolder
from opwire_kernels.jobs.launches import errors_of

from .convert import as_tensor, is_scalar


def ready_job(given: KernelJob, concrete: Callable[[list[Any]], list[Any]]) -> KernelJob:
    """`given`, checked and in plain types. `concrete` checks arrays, and copies a batch's."""
    if not isinstance(given.args, list | tuple):
        raise InvalidArgument(f"launch: expected a list of tensors, got {brief(given.args)}")
    args = [_argument(at, value, concrete) for at, value in enumerate(given.args)]
    options, warn = ((x,) if isinstance(x, str) else x for x in (given.options, given.warn))
    # Checked here too, so that what the wire cannot carry fails as it does on a local place.
    on_host = [np.empty(0) if is_cupy(x) else x for x in args]
    job = dataclasses.replace(given, args=on_host, options=options, warn=warn)  # type: ignore[arg-type]
    with errors_of(job.name):
        valid = job.checked()
    job.args = [x if is_cupy(x) else checked for x, checked in zip(args, valid.args, strict=True)]
    job.grid, job.block, job.shared_bytes = valid.grid, valid.block, valid.shared_bytes
    job.headers, job.warn = dict(valid.program.headers), valid.warn
    return job


def _argument(position: int, value: Any, concrete: Callable[[list[Any]], list[Any]]) -> Any:
    if value is None or isinstance(value, Out | np.generic) or is_scalar(value):
        return value
    if isinstance(value, ArrayHolder):
        return value._holding(*concrete([value.array]))
    if isinstance(value, np.ndarray) and value.dtype.names and not value.shape:
        return value[()]
    try:
        tensor = as_tensor(value)
    except OpwireError as error:
        raise type(error)(f"launch: argument {position}: {error}") from None
    return concrete([tensor])[0]


def outputs_and_warnings(result: Result, _: object) -> tuple[Any, ...]:
    for message in result.warnings:
        warnings.warn(message, KernelWarning, stacklevel=_callers_level())
    return tuple(result.outputs)


def _callers_level() -> int:
    """The `stacklevel` of the first frame outside this package, for this function's caller."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    return level
