"""Runs one workload of the GPU benchmark on each contender: answers, memory, then time."""

import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from benchmarks.gpu_answers import Sample, agree, agrees_with_cpu, sampled
from benchmarks.gpu_device import Device
from benchmarks.gpu_work import Function, Tensor, Workload
from benchmarks.harness import interleaved

OPWIRE, CPU = "opwire", "the cpu place"
EAGER, COMPILED, CUPY = PEERS = ("PyTorch eager", "torch.compile", "CuPy")
ROUND_SECONDS, MOST_QUEUED = 0.015, 200
"""Calls are queued for about this long, so that the host prepares one while another runs."""

Run = Callable[[], Sequence[Any]]


@dataclass
class Measurement:
    work: Workload
    seconds: dict[str, float] = field(default_factory=dict)
    """For one call, by contender. It is empty if the work does not fit in memory."""
    moved: float = 0
    """The least bytes that a call can move."""
    peaks: dict[str, int | None] = field(default_factory=dict)
    agreement: dict[str, bool] = field(default_factory=dict)
    """Whether opwire's answer is the same as each other one."""
    notes: list[str] = field(default_factory=list)


def measure(device: Device, work: Workload, rounds: int, compiled: bool) -> Measurement:
    found = Measurement(work)
    device.release()
    try:
        inputs = [device.make(tensor, seed) for seed, tensor in enumerate(work.inputs)]
        ours, found.moved = _first_answer(device, work, inputs)
        runs: dict[str, Run] = {OPWIRE: functools.partial(work.opwire, device.place, *inputs)}
        found.peaks[OPWIRE] = device.cupy_peak(runs[OPWIRE])
        for name, prepare in _peers(device, work, inputs, compiled):
            # A peer may lack a compiler, a dtype or the memory. opwire's own errors end the run.
            try:
                run = prepare()
                theirs = sampled(device, run())
            except Exception as error:
                found.notes.append(f"Skipped {name} for {work.name}: {_brief(error)}")
            else:
                runs[name], found.agreement[name] = run, agree(work, ours, theirs)
        if EAGER in runs:
            found.peaks[EAGER] = device.torch_peak(runs[EAGER])
        elif (same := agrees_with_cpu(device, work, inputs, runs[OPWIRE]())) is not None:
            found.agreement[CPU] = same
        found.seconds = timed(device, runs, rounds)
    except device.memory_errors as error:
        found.notes.append(f"{work.name} does not fit in memory: {_brief(error)}")
    return found


def timed(device: Device, runs: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Each contender's median seconds for one call."""

    def queue(run: Callable[[], Any], calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            run()
        device.wait()
        return time.perf_counter() - started

    counts = dict.fromkeys(runs, 1)
    if device.on_gpu:
        for name, run in runs.items():
            once = min(queue(run, 1), queue(run, 1))
            counts[name] = min(MOST_QUEUED, max(2, int(ROUND_SECONDS / once)))
    queues = {name: functools.partial(queue, run, counts[name]) for name, run in runs.items()}
    times = interleaved(queues, lambda name, answer: None, rounds)
    return {name: seconds / counts[name] for name, seconds in times.items()}


def copy_bandwidth(device: Device, nbytes: int, rounds: int) -> float | None:
    """Bytes read and written in a second by a copy on the device, or None if that does not fit."""
    try:
        array = device.make(Tensor((nbytes // 4,), "float32"), 0)
        return 2 * nbytes / timed(device, {"copy": lambda: device.copied(array)}, rounds)["copy"]
    except device.memory_errors:
        return None


def _first_answer(
    device: Device, work: Workload, inputs: Sequence[Any]
) -> tuple[list[Sample], float]:
    """A sample of opwire's answer, and the least bytes that the work can move."""
    outputs = work.opwire(device.place, *inputs)
    read = sum(x.nbytes * tensor.read for x, tensor in zip(inputs, work.inputs, strict=True))
    return sampled(device, outputs), read + sum(output.nbytes for output in outputs)


def _peers(
    device: Device, work: Workload, inputs: Sequence[Any], compiled: bool
) -> Iterator[tuple[str, Callable[[], Run]]]:
    """Each peer's name, and a function that sets it up, which may fail as a call may."""

    def pytorch(compiling: bool) -> Run:
        torch = device.torch
        function: Function = functools.partial(work.torch, torch)
        if compiling:
            # Past a few functions it would quietly stop compiling.
            torch.compiler.reset()
            function = torch.compile(function, dynamic=False)
        tensors = [device.for_torch(array) for array in inputs]
        if not work.autograd:
            return functools.partial(function, *tensors)
        *operands, dy = tensors
        leaves = [x.requires_grad_() for x in operands if x.is_floating_point()]

        def both_passes() -> list[Any]:
            (y,) = function(*operands)
            return [y, *torch.autograd.grad(y, leaves, dy)]

        return both_passes

    if device.torch:
        yield EAGER, functools.partial(pytorch, False)
        if compiled:
            yield COMPILED, functools.partial(pytorch, True)
    if cupy := work.cupy:
        yield CUPY, lambda: functools.partial(cupy, device.arrays, *inputs)


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
