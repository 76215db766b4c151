"""How the GPU benchmark compares answers. It finds wrong ones; `opwire validate` judges digits."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import opwire as ow
from benchmarks.gpu_device import Device
from benchmarks.gpu_work import Workload

STRETCH, STRETCHES = 2**18, 8
"""Of a big result, so many elements are compared in so many places, from its start to its end."""
TOLERANCES = {"float32": 1e-4, "float16": 5e-3, "bfloat16": 2e-2, "int64": 0.0}
"""For the norm of a stretch's difference, against the norm of the stretch."""


class Sample(NamedTuple):
    shape: tuple[int, ...]
    stretches: list[np.ndarray]


def sampled(device: Device, outputs: Sequence[Any]) -> list[Sample]:
    """What is compared of each output, on the host, so that the output itself can be freed."""
    samples = []
    for output in outputs:
        flat = output.reshape(-1)
        count = min(STRETCHES, math.ceil(len(flat) / STRETCH))
        starts = np.linspace(0, max(0, len(flat) - STRETCH), count).astype(int).tolist()
        stretches = [device.to_host(flat[start : start + STRETCH]) for start in starts]
        samples.append(Sample(tuple(output.shape), stretches))
    return samples


def agree(work: Workload, ours: Sequence[Sample], theirs: Sequence[Sample]) -> bool:
    if [sample.shape for sample in ours] != [sample.shape for sample in theirs]:
        return False
    for one, other in zip(ours, theirs, strict=True):
        for got, expected in zip(one.stretches, other.stretches, strict=True):
            tolerance = work.tolerance or TOLERANCES[got.dtype.name]
            right = expected.astype(np.float64)
            if not _norm(got.astype(np.float64) - right) <= tolerance * _norm(right) < math.inf:
                return False
    return True


def agrees_with_cpu(
    device: Device, work: Workload, inputs: Sequence[Any], outputs: Sequence[Any]
) -> bool | None:
    """Checks all of small work, or else the first and last rows. None if neither can be done."""
    if all(array.size <= STRETCH for array in inputs):
        parts = [...]
    elif work.by_rows:
        parts = [slice(1), slice(-1, None)]
    else:
        return None
    for part in parts:
        given = [
            device.to_host(array if tensor.shared else array[part])
            for tensor, array in zip(work.inputs, inputs, strict=True)
        ]
        expected = sampled(device, work.opwire(ow.place("cpu"), *given))
        if not agree(work, sampled(device, [output[part] for output in outputs]), expected):
            return False
    return True


def _norm(values: np.ndarray) -> float:
    return math.sqrt(np.square(values).sum())
