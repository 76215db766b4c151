"""Op tests as they are written for Paddle and its XPU back end, here run on opwire's CPU."""

import numpy as np

import opwire as ow
from opwire.testing import (
    OpTest,
    OpTestWrapper,
    check_run_big_shape_test,
    convert_float_to_uint16,
    create_op,
    create_test_class,
    get_numeric_gradient,
    get_op_support_types,
    skip_check_grad_ci,
)


class Unary:
    shape = (4, 10, 10)

    def setUp(self):
        self.place = ow.place("cpu")
        self.attrs = {"use_xpu": True}
        self.set_case()

    def narrowed(self, values):
        if self.in_type == np.uint16:
            return convert_float_to_uint16(values)
        return OpTest.np_dtype_to_base_dtype(np.asarray(values).astype(self.in_type))

    def test_check_output(self):
        self.check_output_with_place(self.place)

    def test_check_grad(self):
        self.check_grad_with_place(self.place, ["X"], "Out")


class SinTests(OpTestWrapper):
    def __init__(self):
        self.op_name = "sin"
        self.use_dynamic_create_class = False

    class Sin(Unary, OpTest):
        def set_case(self):
            self.op_type = "sin"
            # The answer comes from values that have not been rounded yet, as is the custom.
            wide = np.random.uniform(-np.pi, np.pi, self.shape)
            self.inputs = {"X": self.narrowed(wide)}
            self.outputs = {"Out": np.sin(wide)}

    class SinOfScalar(Sin):
        shape = ()

    class SinOfNothing(Sin):
        shape = (0, 25)


class SoftmaxTests(OpTestWrapper):
    def __init__(self):
        self.op_name = "softmax"
        self.use_dynamic_create_class = True

    def dynamic_create_class(self):
        class Softmax(Unary, OpTest):
            def set_case(self):
                self.op_type = "softmax"
                x = self.narrowed(wide := np.random.uniform(-1, 1, self.shape))
                weights = np.exp(wide if self.in_type == np.uint16 else x)
                self.inputs, self.attrs = {"X": x}, {"axis": self.axis, "use_cudnn": False}
                self.outputs = {
                    "Out": self.narrowed(weights / weights.sum(self.axis, keepdims=True))
                }

        return Softmax, [(f"SoftmaxAxis{axis}", {"axis": axis}) for axis in (0, 2)]


class CeilTests(OpTestWrapper):
    op_name = "ceil"

    class Ceil(Unary, OpTest):
        op_type = "neg"

        def set_case(self):
            self.op_type = "ceil"
            # Truncation to bfloat16 takes some of these across a whole number.
            wide = np.random.uniform(-20, 20, self.shape).astype(np.float32)
            x = self.narrowed(wide)
            self.inputs = {"X": x}
            self.outputs = {"Out": np.ceil(wide if self.in_type == np.uint16 else x)}


class BiasAddTests(OpTestWrapper):
    op_name = "bias_add"

    class BiasAdd(Unary, OpTest):
        data_format, bias_shape = "NHWC", (10,)

        def set_case(self):
            self.__class__.op_type = "bias_add"
            wide = [np.random.uniform(-99, 99, shape) for shape in (self.shape, self.bias_shape)]
            x, bias = narrow = list(map(self.narrowed, wide))
            self.inputs = {"X": x, "Bias": bias.ravel()}
            self.attrs = {"data_format": self.data_format}
            self.outputs = {"Out": np.add(*(wide if self.in_type_str == "bfloat16" else narrow))}

        def narrowed(self, values):
            return super().narrowed(np.abs(values) if self.in_type == np.uint8 else values)

        def test_check_grad(self):
            self.check_grad_with_place(self.place, {"X", "Bias"}, "Out")
            self.check_grad_with_place(self.place, ["Bias"], "Out", max_relative_error=0.005)

    class BiasAddChannelsFirst(BiasAdd):
        data_format, bias_shape = "nchw", (10, 1)


for wrapper in (SinTests, SoftmaxTests, CeilTests, BiasAddTests):
    for dtype in get_op_support_types(wrapper().op_name):
        create_test_class(globals(), wrapper, dtype)


class TestMatmul(OpTest):
    def setUp(self):
        self.op_type = "matmul"
        x, y = (
            np.random.random((2, 5, 70)).astype("float32"),
            np.random.random((70, 3)).astype("float32"),
        )
        self.inputs = {"X": x, "Y": y}
        self.outputs = {"Out": x @ y}

    def test_output(self):
        self.check_output(check_pir=True)

    def test_both_gradients(self):
        self.check_grad(["X", "Y"], "Out", max_relative_error=1e-4, check_prim=True)

    def test_one_gradient(self):
        self.check_grad(["Y"], "Out", no_grad_set={"X"})

    def test_gradient_of_the_mean(self):
        rows = np.broadcast_to(self.inputs["Y"].sum(1) / 30, (2, 5, 70))
        self.check_grad(["X"], "Out", user_defined_grads=[rows])


class TestConcat(OpTest):
    def setUp(self):
        self.op_type = "concat"
        parts = [np.random.random((2, width)) for width in (1, 3, 2)]
        self.inputs = {"X": [(f"x{number}", part) for number, part in enumerate(parts)]}
        self.attrs = {"axis": 1}
        self.outputs = {"Out": np.concatenate(parts, 1)}

    def test_output(self):
        self.check_output()

    def test_gradient_of_one_part(self):
        dy = np.random.random((2, 6))
        self.check_grad(
            ["x1"], "Out", user_defined_grads=[dy[:, 1:4]], user_defined_grad_outputs=[dy]
        )


class TestLayerNormWithBiasAlone(OpTest):
    def setUp(self):
        self.op_type = "layer_norm"
        x, bias = np.random.random((3, 8)), np.random.random(8)
        mean, variance = x.mean(1, keepdims=True), x.var(1, keepdims=True)
        self.inputs = {"X": x, "Bias": bias}
        self.outputs = {"Y": (x - mean) / np.sqrt(variance + 1e-5) + bias, "Mean": mean}

    def test_output(self):
        self.check_output(no_check_set=["Mean"])

    def test_gradient(self):
        self.check_grad(["X", "Bias"], ["Y"])


class TestIntegerSum(OpTest):
    def test_output(self):
        self.op_type = "sum"
        self.inputs = {"X": np.full(300, 100, np.int8)}
        self.outputs = {"Out": np.array([30000])}
        self.check_output()


class ReduceSumTests(OpTestWrapper):
    op_name = "reduce_sum"

    @skip_check_grad_ci(reason="Its gradient is checked all the same.")
    class ReduceSum(Unary, OpTest):
        def set_case(self):
            self.op_type = "reduce_sum"
            wide = np.random.uniform(0, 99, self.shape)
            x = self.narrowed(wide)
            self.inputs = {"X": x}
            self.attrs |= {"dim": (0,), "keep_dim": True, "use_mkldnn": self.use_onednn}
            # NumPy sums uint8 in uint64.
            self.outputs["Out"] = (wide if self.in_type == np.uint16 else x).sum(0, keepdims=True)


for dtype in get_op_support_types("reduce_sum"):
    create_test_class(globals(), ReduceSumTests, dtype)


class TestMaximumWithNoAttributes(OpTest):
    def test_both(self):
        self.op_type = "elementwise_max"
        x, y = np.random.random((2, 6, 7))
        self.inputs, self.outputs = {"X": x, "Y": y}, {"Out": np.maximum(x, y)}
        assert not hasattr(self, "attrs") and self.dtype is None
        self.check_output(check_pir_onednn=self.check_pir_onednn, check_symbol_infer=False)
        self.check_grad(["X"], "Out", set("Y"), 0.005, False, 0.01, check_prim=self.check_prim)


class TestProductInBfloat16(OpTest):
    dtype = np.uint16

    def setUp(self):
        assert self.is_bfloat16_op() and not self.is_float16_op()
        self.op_type, self.attrs = "matmul_v2", {"trans_x": False, "trans_y": True}
        self.wide = dict(zip("XY", np.random.random((2, 3, 40)).astype("float32"), strict=True))
        self.inputs = {name: convert_float_to_uint16(x) for name, x in self.wide.items()}
        self.outputs = {"Out": self.wide["X"] @ self.wide["Y"].T}

    def test_output(self):
        for place in self._get_places():
            self.check_output_with_place(place, atol=0.01)

    def test_gradient(self):
        self._check_grad_helper()
        op = create_op(None, self.op_type, self.inputs, self.outputs, self.attrs)
        gradient = get_numeric_gradient(None, None, op, self.wide, "X", ["Out"])
        np.testing.assert_allclose(gradient, np.tile(self.wide["Y"].sum(0) / 9, (3, 1)), 1e-6)
        self.check_grad(["X"], "Out", no_grad_set={"Y"}, user_defined_grads=[gradient])


def test_big_shapes_run_only_when_asked_for(monkeypatch):
    for setting, is_skipped in ("", True), ("true", False):
        monkeypatch.setenv("FLAGS_xpu_big_shape_test", setting)
        marked = check_run_big_shape_test()(type("Big", (TestIntegerSum,), {}))
        assert getattr(marked, "__unittest_skip__", False) == is_skipped
