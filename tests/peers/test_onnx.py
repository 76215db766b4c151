"""ONNX's node test cases: each graph is traced as a program, and held to ONNX's expected values."""

import functools
import warnings
from collections import Counter

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import opwire as ow
from tests.peers.onnx_nodes import BOOKKEEPING, DTYPES, NODES, known, takes_attributes
from tests.peers.tally import Unmapped, record, require
from tests.support import DEVICES

DIFFERENCES = {
    "test_logsoftmax_small_log_probability": "log_softmax rounds a probability near 1",
    "test_attention_4d_causal_fp16_expanded": "float16 is rounded once per op",
}
"""By the start of a case's name. These must still be right to half an ulp of 1."""


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, np.generic):
        return np.asarray(value)
    return value.decode() if isinstance(value, bytes) else value


def interpret(graph, feed, /, **traced):
    """The graph's outputs, less those that only ONNX's operator has, such as a norm's mean."""
    values = {"": None, **traced}
    for node in graph.node:
        # An output that is absent here may be wanted by a later node.
        require(all(name in values for name in node.input), "an output that opwire's op lacks")
        inputs = [values[name] for name in node.input]
        if takes_attributes(node.op_type):
            inputs[1:] = [known(feed.get(name, values[name])) for name in node.input[1:]]
        attrs = {each.name: plain(helper.get_attribute_value(each)) for each in node.attribute}
        outputs = (NODES | BOOKKEEPING)[node.op_type](*inputs, **attrs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        values.update(zip(node.output, outputs, strict=False))
    return {each.name: values[each.name] for each in graph.output if each.name in values}


def as_program(case):
    graph = case.model.graph
    kinds = {node.op_type for node in graph.node}
    offered = kinds <= NODES.keys() | BOOKKEEPING.keys() and kinds & NODES.keys()
    require(offered, "an operator that opwire lacks")
    ((inputs, outputs),) = case.data_sets
    feed, expected = (
        {each.name: plain(value) for each, value in zip(declared, values, strict=True)}
        for declared, values in ((graph.input, inputs), (graph.output, outputs))
    )
    for tensor in (*feed.values(), *expected.values()):
        require(isinstance(tensor, np.ndarray), "a sequence or an optional value")
        require(tensor.dtype.name in DTYPES, "a dtype that opwire lacks")
    try:
        return ow.trace(functools.partial(interpret, graph, feed), **feed), feed, expected
    except ow.UnsupportedDtype:
        raise Unmapped("a dtype that opwire's op does not take") from None


@pytest.fixture(scope="module")
def cases():
    """The cases that map, each with its program, feed and answers, and a count of the rest."""
    with warnings.catch_warnings(action="ignore"):
        everything = collect_testcases(None)
    mapped, rest = [], Counter()
    for case in everything:
        try:
            mapped.append((case, *as_program(case)))
        except Unmapped as reason:
            rest[reason.outcome] += 1
    return mapped, rest


def check(case, outputs, expected, more_ulps=0):
    """`more_ulps` adds to ONNX's tolerance that many ulps of 1."""
    assert outputs
    for name, got in outputs.items():
        want = expected[name]
        assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{name}: {got.dtype}{got.shape}"
        if got.dtype.kind in "iub":
            np.testing.assert_array_equal(got, want)
            continue
        # ONNX's own runner allows bfloat16 two ulps.
        relative = max(case.rtol, 2**-6) if got.dtype.name == "bfloat16" else case.rtol
        absolute = case.atol + more_ulps * float(ml_dtypes.finfo(got.dtype).eps)
        np.testing.assert_allclose(got.astype(float), want.astype(float), relative, absolute)


def judge(case, outputs, expected):
    try:
        check(case, outputs, expected)
    except AssertionError:
        for prefix, difference in DIFFERENCES.items():
            if case.name.startswith(prefix):
                check(case, outputs, expected, more_ulps=0.5)
                return f"differs on purpose: {difference}"
        raise
    return "agrees, one node" if len(case.model.graph.node) == 1 else "agrees, a graph"


@pytest.mark.parametrize("device", DEVICES)
def test_node_cases(cases, device, request):
    mapped, rest = cases
    outcomes, failures = Counter(rest), []
    with ow.place(device).batch() as batch:
        jobs = [batch.run(program, feed) for _, program, feed, _ in mapped]
    for (case, _, _, expected), job in zip(mapped, jobs, strict=True):
        try:
            outcome = judge(case, job.result().outputs, expected)
        except (AssertionError, ow.OpwireError) as error:
            outcome = "FAILED"
            failures.append(f"{case.name}: {error}")
        outcomes[outcome] += 1
    record(request, f"ONNX node cases on {device}", outcomes)
    assert not failures, "\n".join(failures)
