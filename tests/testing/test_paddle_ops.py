"""Every row of the table of Paddle's ops, and how a test's words are read."""

import enum
import re
from pathlib import Path

import numpy as np
import pytest

import opwire as ow
from opwire import testing
from opwire.testing.paddle_ops import PADDLE_OPS
from tests.testing.paddle_cases import (
    CALLS,
    CUBE,
    FAMILIES,
    IMAGES,
    UNIT,
    X,
    call,
    data,
    ints,
    named,
)
from tests.testing.test_tolerances import scaling
from tests.validation.helpers import tampered

CPU = ow.place("cpu")


def op_test(case, change=lambda tensor: tensor):
    def changed(value):
        if isinstance(value, list):
            return [(name, changed(each)) for name, each in value]
        return change(value) if getattr(value, "dtype", None) == np.float64 else value

    test = testing.OpTest()
    test.op_type, test.attrs, test.place = case.op, case.attrs, CPU
    test.inputs, test.outputs = (
        {name: changed(value) for name, value in each.items()}
        for each in (case.inputs, case.outputs)
    )
    return test


def first_call(op):
    return next(case for case in CALLS if case.op == op)


def data_names(case):
    """The inputs that have gradients."""
    op = PADDLE_OPS[case.op]
    return [
        name
        for name, value in case.inputs.items()
        if not op.attribute_in(name)
        and (value[0][1] if isinstance(value, list) else value).dtype == np.float64
    ]


def test_every_op_has_a_case_and_is_in_the_docs():
    assert {case.op for case in CALLS} == set(PADDLE_OPS)
    page = (Path(__file__).parents[2] / "docs/paddle.md").read_text()
    table = page.partition("\n## Ops\n")[2].partition("\n## ")[0]
    assert set(PADDLE_OPS) - set(re.findall(r"\w+", table)) == set()


def check(case, change):
    test = op_test(case, change)
    test.check_output()
    if names := data_names(case):
        test.check_grad(names, next(iter(case.outputs)))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_call_gives_numpys_answer_and_the_references_gradient(family):
    for case in family():
        check(case, np.float64)


@pytest.mark.parametrize(
    ("op", "change"),
    [
        ("softplus", np.float16),
        ("matmul", np.float16),
        ("bilinear_interp", np.float16),
        ("layer_norm", testing.convert_float_to_uint16),
        ("elementwise_div", testing.convert_float_to_uint16),
        ("sum", testing.convert_float_to_uint16),
    ],
)
def test_a_program_of_several_ops_runs_in_a_half_type(op, change):
    check(first_call(op), change)


@pytest.mark.parametrize("part", ["outputs", "grads"])
def test_a_small_fault_shows_through_the_ops_around_it(part):
    for case in map(first_call, ["matmul", "softplus", "layer_norm", "bilinear_interp"]):
        test = op_test(case)
        test.place = scaling(part, 1 + 1e-9)
        with pytest.raises(AssertionError, match="against opwire's reference"):
            test.check_output()
            test.check_grad(data_names(case), next(iter(case.outputs)))


def test_a_call_that_opwire_takes_keeps_opwires_meaning():
    square = data(3, 3)
    rows = (CUBE - CUBE.mean(2, keepdims=True)) / np.sqrt(CUBE.var(2, keepdims=True) + 1e-5)
    for case in [
        call("sum", X, X.sum()),
        call("mul", {"X": square, "Y": square}, square * square),
        call("pow", {"X": UNIT, "Y": X}, UNIT**X),
        call("leaky_relu", X, np.maximum(X, X / 100)),
        call("layer_norm", CUBE, rows),
        call("cast", X, X, dtype=np.uint16),
        call("clip", X, X.clip(0), min=0.0, max=None),
    ]:
        op_test(case).check_output()


def test_one_op_reaches_the_place_as_that_op():
    seen = []
    test = op_test(call("reduce_sum", X, X.sum(0)))
    test.place = tampered(lambda job, run: seen.append(job.title) or run(job))
    test.check_output()
    test.check_grad(["X"], "Out")
    assert seen == ["sum", "sum"]


def test_each_output_is_checked_under_its_name():
    case = first_call("layer_norm")
    backwards = dict(reversed(case.outputs.items()))
    op_test(case._replace(outputs=backwards | {"Mean": backwards["Mean"][:, None]})).check_output()
    wrong = op_test(case._replace(outputs=backwards | {"Mean": backwards["Mean"] + 1}))
    wrong.check_output(no_check_set=["Mean"])
    with pytest.raises(AssertionError, match="output 'Mean'"):
        wrong.check_output()
    with pytest.raises(AssertionError, match="output 'out1'"):
        op_test(call("split", X, named("out", [X[:2], X[:2]]), num=2)).check_output()


def test_one_piece_of_a_list_can_be_differentiated():
    test = op_test(call("split", X, named("out", np.split(X, 2)), num=2))
    test.check_grad(["X"], "out1", user_defined_grads=[np.repeat([0, 0.1], 10).reshape(4, 5)])


def test_shapes_for_gradients_and_lengths_of_sequences_are_passed_over():
    lod = [[1, 3]]
    outputs = {"XShape": UNIT, "Out": (X.T, lod)}
    op_test(call("transpose2", {"X": (X, lod)}, outputs, axis=[1, 0])).check_output()


VarType = enum.IntEnum("VarType", {"FP16": 4, "BF16": 22})
DataType = enum.IntEnum("DataType", {"FLOAT32": 10, "INT16": 5})


@pytest.mark.parametrize(
    ("number", "dtype"),
    [
        (5, np.float32),
        (22, np.uint16),
        (VarType.FP16, np.float16),
        (VarType.BF16, np.uint16),
        (DataType.FLOAT32, np.float32),
        (DataType.INT16, np.int16),
    ],
)
def test_dtypes_are_read_from_paddles_numbers_and_enumerations(number, dtype):
    results = []
    op_test(call("cast", X, None, out_dtype=number)).check_output_customized(results.extend)
    assert [each.dtype for each in results] == [dtype]


def test_weights_and_operands_may_be_wider_than_the_data():
    case = first_call("layer_norm")
    inputs = {"X": np.float16(CUBE), "Scale": np.float32(case.inputs["Scale"])}
    test = op_test(case._replace(inputs=inputs))
    test.check_output()
    test.check_grad(["X", "Scale"], "Y")
    mixed = {"X": np.float32(X), "Y": np.float16(UNIT)}
    op_test(call("elementwise_add", mixed, X + UNIT)).check_output()


PAIR = {"X": X, "Y": UNIT}
POOL = {"ksize": [2, 2], "pooling_type": "max"}
PUT = {"Input": X, "Index": ints([0]), "Value": X[:1, :1]}


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (call("elementwise_add", PAIR, X, Scale_x=2.0), "lacks the attribute Scale_x=2.0"),
        (call("elementwise_add", PAIR, X, fuse_activation="relu"), "fuse_activation"),
        (call("elementwise_add", PAIR, X, mkldnn_data_type="int8"), "mkldnn_data_type"),
        (call("elementwise_add", PAIR | {"Z": X}, X), "lacks the input 'Z'"),
        (call("elementwise_add", X, X), "expected the input 'y'"),
        (call("elementwise_add", {"X": CUBE, "Y": X}, X, axis=2), "cannot align"),
        (call("elementwise_add", {"X": named("x", [X, X]), "Y": X}, X), "one tensor as 'X'"),
        (call("sin", X, X, fuse_relu=True), "fuse_relu"),
        (call("gelu", X, X, approximate=2), "approximate"),
        (call("reduce_sum", X, X, keepdims=True), "did you mean 'keep_dim'"),
        (call("reduce_sum", X, X, dim=[2]), "reduce_sum: expected an axis"),
        (call("reduce_sum", X, X, dim=[0.5]), "'dim' as a list of integers"),
        (call("transpose2", X, X), "expected the attribute 'axis'"),
        (call("cast", X, X, out_dtype=7), "'out_dtype' as a dtype"),
        (call("reshape2", {"X": X, "Shape": ints(20), "ShapeTensor": ints(-1)}, X), "different"),
        (call("split", X, X, num=3), "'num' that divides 4"),
        (call("pool2d", IMAGES, X, **POOL | {"pooling_type": "median"}), "pooling_type='median'"),
        (call("pool2d", IMAGES, X, **POOL, padding_algorithm="FULL"), "padding_algorithm"),
        (call("pool2d", IMAGES, X, **POOL, strides=[0, 1]), "'strides'"),
        (call("put_along_axis", PUT, X, Axis=0, Reduce="mul"), "Reduce='mul'"),
        (call("top_k_v2", X, {"Out": X, "Ranks": X}), "outputs among"),
    ],
)
def test_what_opwire_lacks_or_cannot_read_is_named(case, cause):
    with pytest.raises(ow.InvalidArgument, match=cause):
        op_test(case).check_output()


def test_complex_numbers_are_refused_by_name():
    for case in call("exp", X * 1j, X), call("cast", X, X, out_dtype=23):
        with pytest.raises(ow.OpwireError, match="complex"):
            op_test(case).check_output()


def test_only_dtypes_that_paddles_tests_can_make_are_offered():
    assert testing.get_op_support_types("pool2d") == ["float16", "bfloat16", "float32", "float64"]
    offered = testing.get_op_support_types("transpose2")
    assert offered == testing.get_op_support_types("cast")
    assert offered[4:] == ["int8", "int16", "int32", "int64", "uint8", "bool"]
