"""The entry point for PyTorch functions: a whole validation, or the replay of one failure."""

import contextlib
import importlib.util
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from opwire_kernels.devices import parse_device
from opwire_kernels.errors import DeviceUnavailable, InvalidArgument

from ..function_validation import FunctionValidation
from ..options import JudgeOptions
from ..reports.parts import ReportPart
from ..sizes import combinations
from ..supervision import Resumption, Supervisor
from ..verdicts import Comparison
from . import saved
from .cases import CaseOptions
from .clocks import clock_for
from .function_run import FunctionRun
from .open_example import FunctionSetup
from .pairing import Pairings
from .saved_run import replayed


def torch_device(name: str) -> torch.device:
    """PyTorch's device for the name of a local place."""
    kind, index = parse_device(name)
    if kind == "cuda-sim":
        raise InvalidArgument("validate: PyTorch does not run on 'cuda-sim'; use 'cpu' or 'cuda'")
    if kind == "cuda" and (index or 0) >= torch.cuda.device_count():
        raise DeviceUnavailable(f"PyTorch {torch.__version__} finds no device {name!r}")
    on_gpu = kind != "cpu" and torch.cuda.is_available()
    return torch.device("cuda", index or 0) if on_gpu else torch.device("cpu")


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Cases overflow on purpose, and NumPy's warnings would only be noise."""
    with np.errstate(all="ignore"), warnings.catch_warnings(), torch.inference_mode(False):
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


@quietly()
def judge_function(
    asked: FunctionValidation,
    device: torch.device,
    options: JudgeOptions,
    supervisor: Supervisor,
    resumption: Resumption | None = None,
) -> tuple[ReportPart, str]:
    """The findings, and the words for the candidate and where it ran."""
    with _running_on(device) as interpreter:

        def has_interpreted() -> bool:
            return bool(interpreter and interpreter.has_run)

        if asked.replay:
            failure = saved.load(asked.replay, device)
            return replayed(
                failure,
                asked,
                supervisor,
                resumption,
                lambda name: _subject(name, device, has_interpreted()),
            )
        # Before any of the user's files is imported.
        clock = clock_for(device) if asked.time else None
        seed, rules = options.seed, options.rules
        setup = FunctionSetup(
            Pairings(asked, seed, supervisor),
            CaseOptions(seed, device, asked.fixed, asked.layouts, rules.wants_gradients),
            Comparison(rules.allow, rules.slack, strict=False),
        )
        first = setup.pairings.at(combinations(asked.dims, options.level, seed)[0])
        if not (first.specification and first.examples.given):
            raise InvalidArgument(
                "validate: a PyTorch specification needs inputs: a tuple of example arguments, a "
                "list of such tuples, or a function that makes one"
            )
        by_dtype = first.examples.keys(asked.dtypes, options.level, seed)
        run = FunctionRun(setup, first.specification.name, by_dtype, options.level, has_interpreted)
        if resumption:
            run.resume(resumption)
        run.judge_examples()
        if clock:
            run.time_examples(clock)
        for note in interpreter.notes if interpreter else ():
            run.note_everywhere(note, note)
        subject = _subject(first.candidate.name, device, run.was_interpreted)
        return run.finished(subject), subject


def _running_on(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Makes a GPU the current one. On a CPU, it gives the interpreter for Triton's kernels."""
    if device.type == "cuda":
        return torch.cuda.device(device)  # type: ignore[no-any-return]
    if not importlib.util.find_spec("triton"):
        return contextlib.nullcontext()
    from .interpreter.launches import interpreting

    return interpreting()


def _subject(candidate: str, device: torch.device, was_interpreted: bool) -> str:
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    how = ", in Triton's interpreter" if was_interpreted else ""
    return f"candidate {candidate}, with PyTorch {torch.__version__} on {where}{how}"
