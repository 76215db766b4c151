"""`inputs` and `dims` with an op's name, in place of the built-in cases."""

import numpy as np
import pytest

import opwire as ow


def make(dtype, rows, width):
    return np.random.standard_normal((rows, width)).astype(dtype), -1


def softmax(x, axis=-1):
    weights = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    return (weights / weights.sum(axis, keepdims=True)).astype(x.dtype)


def test_only_the_callers_sizes_are_tried():
    shapes = set()

    def candidate(x):
        shapes.add(x.shape)
        return softmax(x)

    dims = {"rows": [3], "width": [5, 777]}
    report = ow.assert_valid("softmax", candidate=candidate, inputs=make, dims=dims, seed=1)
    assert shapes == {(3, 5), (3, 777)}
    assert {cell.dtype for cell in report.cells} == {"float32", "float16", "bfloat16"}


def test_a_fault_at_the_callers_size_is_found():
    def candidate(x, axis=-1):
        return softmax(x, axis) * x.dtype.type(1.001 if x.shape[-1] == 777 else 1)

    dims = {"rows": [3], "width": ow.Dim(5, 777)}
    report = ow.validate(
        "softmax", candidate=candidate, inputs=make, dims=dims, dtypes=["float32"], seed=1
    )
    assert {failure.inputs["x"].shape[-1] for failure in report.failures} == {777}


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("cross_entropy", (np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4), np.arange(3))),
        ("concat", ([np.ones((2, 3), np.float16), np.zeros((2, 5), np.float16)], 1)),
        ("mul", (np.arange(6, dtype=np.float32).reshape(2, 3), 2.5)),
    ],
)
def test_a_place_is_judged_on_an_example_with_its_gradients(op, inputs):
    report = ow.assert_valid(op, place=ow.place("cpu"), inputs=inputs, layouts=True, seed=1)
    assert report.cells[0].gradient.counts["passed"] > 5


def test_an_example_that_is_no_valid_call_names_the_op_and_the_shapes():
    with pytest.raises(ow.OpwireError, match=r"matmul.*2, 3.*4, 5"):
        ow.validate("matmul", inputs=(np.ones((2, 3)), np.ones((4, 5))), seed=1)


@pytest.mark.parametrize("arguments", [(9, 8), (1, 7, 8), (-1, 4), (1.5, 4), (1, 4, 0)])
def test_a_dim_with_no_size_is_refused(arguments):
    with pytest.raises(ow.InvalidArgument, match="Dim: expected"):
        ow.Dim(*arguments)


def test_a_relu_that_supports_only_empty_inputs_is_not_ok():
    def candidate(x):
        if x.size:
            raise NotImplementedError
        return x.copy()

    report = ow.validate("relu", candidate=candidate, dtypes=["float32"], seed=1)
    assert not report.ok and "no case of more than one element passed" in str(report)


def test_without_pytorch_the_extra_is_named(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(ow.DeviceUnavailable, match="extra `torch`"):
        ow.validate("spec.py:f", candidate="kernel.py:f", inputs="spec.py:make", seed=1)
