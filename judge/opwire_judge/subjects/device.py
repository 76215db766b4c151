"""A device as the subject: each pass goes to an executor as a job."""

import itertools
from collections.abc import Sequence

from opwire_kernels.errors import OpwireError
from opwire_kernels.jobs import Device, Executor, Job, OpJob, Outcome

from ..checks import CasePass
from ..tensors import WatchedCopies, dense, overlap
from ..text import device_text
from .base import Observation, Observations


class DeviceSubject:
    """The device behind an executor, which may be local or remote."""

    has_gradients = True

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self.device: Device | None = executor.device
        self.name = device_text(executor.device)

    def execute(self, jobs: Sequence[Job]) -> list[Outcome]:
        return self._executor.run(jobs) if jobs else []

    def run(self, passes: Sequence[CasePass]) -> list[Observations]:
        # The second run gets dense inputs: a device gives the same bits whatever the strides.
        calls = [
            (at, WatchedCopies(tensors))
            for at, each in enumerate(passes)
            for tensors in (each.tensors, map(dense, each.tensors))
        ]
        calls += self._used_before(passes)
        outcomes = self.execute([_job(passes[at], copies) for at, copies in calls])
        runs: list[list[Observation | BaseException]] = [[] for _ in passes]
        for (at, copies), outcome in zip(calls, outcomes, strict=True):
            runs[at].append(_observed(passes[at], copies, outcome))
        return list(runs)

    def _used_before(self, passes: Sequence[CasePass]) -> list[tuple[int, WatchedCopies]]:
        """By pass, its tensors in buffers that the device has just seen with other contents."""
        calls = [
            (at, WatchedCopies(each.tensors))
            for at, each in enumerate(passes)
            if each.case.reuses_buffers
        ]
        for _, copies in calls:
            copies.scramble()
        self.execute([_job(passes[at], copies) for at, copies in calls])
        for _, copies in calls:
            copies.restore()
        return calls


def _job(each: CasePass, copies: WatchedCopies) -> OpJob:
    count = len(each.case.inputs)
    return OpJob(
        each.case.op, copies.tensors[:count], each.case.attrs, copies.tensors[count:] or None
    )


def _observed(
    each: CasePass, copies: WatchedCopies, outcome: Outcome
) -> Observation | BaseException:
    if isinstance(outcome, OpwireError):
        return outcome
    results = [*outcome.outputs, *(outcome.grads or ())]
    pairs = [*itertools.combinations(results, 2), *itertools.product(results, copies.tensors)]
    judged = (outcome.grads or ()) if each.backward else results
    aliased = any(itertools.starmap(overlap, pairs))
    return Observation(judged, copies.first_changed(), aliased, outcome.outputs)
