"""PyTorch's OpInfo samples: opwire's outputs and gradients against PyTorch's and its autograd's."""

import contextlib
import functools
import random
from collections import Counter

import numpy as np
import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import opwire as ow
from tests.peers.opinfo_calls import CALLS, WITHOUT_SAMPLES
from tests.peers.opinfo_samples import DTYPES, Sample, takes
from tests.peers.opinfo_verdicts import judge, why_accepted
from tests.peers.tally import Unmapped, record
from tests.support import DEVICES, FULL

INFOS = {info.full_name: info for info in op_db if info.full_name in CALLS}
LARGE = 100_000

pytestmark = pytest.mark.filterwarnings("ignore:var.*degrees of freedom")


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """The samples are small, and PyTorch's idle threads would spin."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def op_of(info):
    """The opwire op that an OpInfo maps to: that of its first sample that maps."""
    for raw in info.sample_inputs_func(info, "cpu", torch.float32, False):
        with contextlib.suppress(Unmapped):
            return Sample(info, raw).op
    return None


@functools.lru_cache(maxsize=1)
def samples_of(name):
    """The samples that map, in every dtype that both sides have, and a count of the rest."""
    info, samples, rest = INFOS[name], [], Counter()
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    op = op_of(info)
    # Reference inputs are the plain samples, then odd strides, extreme values and large tensors.
    generate = info.reference_inputs_func or info.sample_inputs_func
    for dtype in [each for each in DTYPES if each in info.dtypes and takes(op, each)]:
        for raw in generate(info, "cpu", dtype, False):
            try:
                sample = Sample(info, raw)
                sample.require_one_dtype()
            except Unmapped as reason:
                rest[reason.outcome] += 1
                continue
            if FULL or sample.size <= LARGE:
                samples.append(sample)
            else:
                rest["large, left to OPWIRE_TEST_FULL=1"] += 1
    return samples, rest


def test_every_op_is_reached_unless_it_is_listed_as_without_samples():
    assert set(ow.list_ops()) - {op_of(info) for info in INFOS.values()} == WITHOUT_SAMPLES


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", sorted(CALLS))
def test_samples(name, device, request):
    samples, rest = samples_of(name)
    outcomes, failures = Counter(rest), []
    with ow.place(device).batch() as batch:
        jobs = [sample.submit(batch, len(sample.answers) > 1) for sample in samples]
    for sample, job in zip(samples, jobs, strict=True):
        try:
            outcome = judge(sample, job)
        except (AssertionError, ow.OpwireError) as error:
            outcome = "FAILED"
            failures.append(f"{sample}: {error}")
        outcomes[outcome] += 1
    record(request, f"OpInfo samples on {device}", outcomes)
    assert samples, f"nothing maps: {rest}"
    if failures:
        pytest.fail(f"{len(failures)} of {len(samples)}:\n" + "\n".join(failures[:12]))


@pytest.mark.parametrize("name", sorted(name for name in CALLS if INFOS[name].error_inputs_func))
def test_error_inputs(name, request):
    outcomes, accepted = Counter(), []
    for error in INFOS[name].error_inputs_func(INFOS[name], "cpu"):
        try:
            sample = Sample(INFOS[name], error.sample_input)
        except Unmapped as reason:
            outcomes[reason.outcome] += 1
            continue
        with ow.place("cpu").batch() as batch:
            job = sample.submit(batch)
        try:
            job.result()
        except (ow.InvalidArgument, ow.UnsupportedDtype) as refusal:
            assert sample.op in str(refusal)
            outcomes["refused too"] += 1
        else:
            if difference := why_accepted(sample):
                outcomes[difference] += 1
            else:
                accepted.append(f"{sample}: {error.error_regex}")
    record(request, "OpInfo error inputs", outcomes)
    assert not accepted, "\n".join(accepted)
