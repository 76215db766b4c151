"""What a small job costs on the GPU benchmark's device: alone, and in a remote batch."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import opwire as ow
from benchmarks import remote
from benchmarks.gpu_device import Device
from benchmarks.harness import interleaved
from benchmarks.remote_peers import OpCall
from tests.servers import running

RESIDENT, HOSTED, REMOTE, BATCHED = CALLS = (
    "one small call, on the device",
    "one small call, from the host and back",
    "one small remote call",
    "1,000 small remote jobs in one batch",
)


def call_times(device: Device, titles: Sequence[str], rounds: int) -> Iterator[tuple[str, float]]:
    """The median seconds of a `neg` of 32×8 or a mixed batch, waited for. A wrong answer raises."""
    with contextlib.ExitStack() as stack:
        if {REMOTE, BATCHED} & set(titles):
            flags = ("--device", device.place.device.kind)
            server = stack.enter_context(running(*flags, token=remote.TOKEN))
            served = stack.enter_context(ow.connect(server.url, token=remote.TOKEN))
        for title in titles:
            work = remote.BATCH if title == BATCHED else remote.SMALL
            calls = remote.calls_of(work)
            if title == RESIDENT:
                ((_, (array,)),) = calls
                call = functools.partial(_waited_for, device, device.arrays.asarray(array))
            else:
                place = device.place if title == HOSTED else served
                call = functools.partial(remote.through, place, calls)
            repeats = work.repeats if device.on_gpu else 1
            yield title, interleaved({title: call}, _checker(device, calls), rounds, repeats)[title]


def _waited_for(device: Device, array: Any) -> list[Any]:
    answer = device.place.neg(array)
    device.wait()
    return [answer]


def _checker(device: Device, calls: Sequence[OpCall]) -> Callable[[str, Any], None]:
    return lambda _, answers: remote.check(calls, [device.to_host(one) for one in answers])
