"""Calls of Paddle's ops in Paddle's words, each with its answer from NumPy."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import special


class Call(NamedTuple):
    op: str
    inputs: dict
    attrs: dict
    outputs: dict


def call(op, inputs, out, **attrs):
    """A lone input is `X`, and a lone output `Out`."""
    inputs = inputs if isinstance(inputs, dict) else {"X": inputs}
    return Call(op, inputs, attrs, out if isinstance(out, dict) else {"Out": out})


def data(*shape, low=-3.0, high=3.0):
    return np.array(np.random.default_rng([7, *shape]).uniform(low, high, shape))


def ints(*values):
    return np.array(values, np.int32)


def named(stem, tensors):
    return [(f"{stem}{at}", each) for at, each in enumerate(tensors)]


def pieces(*values):
    """A list of integers as Paddle gives it in tensors, one for each."""
    return named("piece", map(ints, values))


X, CUBE, SCALAR = data(4, 5), data(2, 3, 4), data()
UNIT = data(4, 5, low=0.1, high=0.9)
WHOLE, DIVISORS = ints(-7, 7, -6, 5, 100), ints(2, -2, 3, 2, 1)


def activations():
    smooth = ["cos", "cosh", "exp", "expm1", "sin", "sinh", "square", "tan", "tanh"]
    for name in ["abs", "ceil", "floor", "sign", "trunc", *smooth]:
        yield call(name, X, getattr(np, name)(X), use_mkldnn=False)
    for name in ["log", "log10", "log1p", "log2", "reciprocal", "sqrt"]:
        yield call(name, UNIT, getattr(np, name)(UNIT))
    for name in ["cos", "sin", "tan", "sinh", "tanh"]:
        yield call(f"a{name}", UNIT, getattr(np, f"arc{name}")(UNIT))
    odd = np.array([0.5, np.inf, np.nan])
    for name in ["isfinite", "isinf", "isnan"]:
        yield call(f"{name}_v2", odd, getattr(np, name)(odd))
    gate, soft = special.expit(X), np.logaddexp(0, X)
    yield call("acosh", UNIT + 1, np.arccosh(UNIT + 1))
    yield call("rsqrt", UNIT, UNIT**-0.5)
    yield call("erf", X, special.erf(X))
    yield call("sigmoid", X, gate)
    yield call("logsigmoid", X, np.log(gate))
    yield call("logit", UNIT, special.logit(UNIT.clip(0.25, 0.75)), eps=0.25)
    yield call("silu", X, X * gate)
    yield call("swish", X, X * gate)
    yield call("relu", X, X.clip(0))
    yield call("relu6", 3 * X, (3 * X).clip(0, 6))
    yield call("brelu", X, X.clip(1, 2), t_min=1.0, t_max=2.0)
    yield call("clip", {"Max": np.ones(1), "X": X}, X.clip(-2, 1), min=-2.0, max=2.0)
    yield call("clip", WHOLE, WHOLE.clip(0, 5), min=0.3, max=5.8)
    yield call("leaky_relu", X, np.maximum(X, X / 4), alpha=0.25)
    slopes = {"X": CUBE, "Alpha": data(3)}
    yield call("prelu", slopes, np.where(CUBE > 0, CUBE, CUBE * data(3)[:, None]), mode="channel")
    yield call("elu", X, np.where(X > 0, X, 2 * (np.exp(X) - 1)), alpha=2.0)
    yield call("celu", X, np.where(X > 0, X, 2 * (np.exp(X / 2) - 1)), alpha=2.0)
    yield call("selu", X, 1.5 * np.where(X > 0, X, 2 * np.expm1(X)), scale=1.5, alpha=2.0)
    yield call("gelu", X, X * special.ndtr(X), approximate=False)
    cubic = np.sqrt(2 / np.pi) * (X + 0.044715 * X**3)
    yield call("gelu", X, X * (1 + np.tanh(cubic)) / 2, approximate=True)
    bent = np.where(2 * X > 1, X, np.logaddexp(0, 2 * X) / 2)
    yield call("softplus", X, bent, beta=2.0, threshold=1.0)
    yield call("soft_relu", X, np.logaddexp(0, X.clip(-2, 2)), threshold=2.0)
    yield call("mish", X, X * np.tanh(np.where(X > 1, X, soft)), threshold=1.0)
    yield call("hard_sigmoid", X, (X / 4 + 0.5).clip(0, 1), slope=0.25)
    yield call("hard_sigmoid", 2 * X, (X / 3 + 0.5).clip(0, 1), slope=1 / 6, offset=0.5)
    yield call("hard_swish", 2 * X, X * (2 * X + 3).clip(0, 6) / 3)
    yield call("hard_shrink", X, X * (abs(X) > 1), threshold=1.0)
    yield call("softshrink", X, X - X.clip(-1, 1), **{"lambda": 1.0})
    yield call("tanh_shrink", X, X - np.tanh(X))
    yield call("thresholded_relu", X, X * (X > 1))
    yield call("softsign", X, X / (1 + abs(X)))
    yield call("stanh", X, 2 * np.tanh(X / 2), scale_a=0.5, scale_b=2.0)
    yield call("round", X, X.round(1), decimals=1)
    yield call("round", 9 * X, (9 * X).round(-1), decimals=-1)
    yield call("pow", X, X**3, factor=3.0)
    yield call("pow", {"X": UNIT, "FactorTensor": np.float32([1.5])}, UNIT**1.5)
    yield call("scale", X, 2 * (X + 1), scale=2.0, bias=1.0, bias_after_scale=False)
    yield call("scale", {"X": WHOLE, "ScaleTensor": ints(3)}, 3 * WHOLE + 1, bias=1.0)
    yield call("cast", X, X.astype(np.int32), in_dtype=6, out_dtype=2)
    yield call("cast", WHOLE, WHOLE.astype(np.float16), in_dtype=2, out_dtype=4)


def elementwise():
    x, y = data(2, 3, 4, low=0.5), data(3, low=0.5)
    arithmetic = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
    arithmetic |= {"pow": np.power, "max": np.maximum, "min": np.minimum}
    functions = {f"elementwise_{name}": each for name, each in arithmetic.items()}
    functions |= {"less_than": np.less, "greater_than": np.greater, "grad_add": np.add}
    for name, function in functions.items():
        yield call(name, {"X": x, "Y": y}, function(x, y[:, None]), axis=1)
    yield call("elementwise_sub", {"Y": x, "X": y}, y[:, None] - x, axis=1)
    yield call("elementwise_add", {"X": X, "Y": SCALAR}, X + SCALAR, axis=-1, use_mkldnn=False)
    pair = {"X": WHOLE, "Y": DIVISORS}
    yield call("elementwise_div", pair, (WHOLE / DIVISORS).astype(np.int32))
    yield call("elementwise_floordiv", pair, WHOLE // DIVISORS)
    yield call("elementwise_mod", pair, WHOLE % DIVISORS)
    yield call("elementwise_pow", {"X": WHOLE, "Y": ints(3)}, WHOLE**3)
    yield call("elementwise_fmax", {"X": X, "Y": UNIT}, np.fmax(X, UNIT))
    gaps = {"X": np.array([np.nan, 1, 3]), "Y": np.array([4, np.nan, 2])}
    yield call("elementwise_fmin", gaps, np.array([4.0, 1, 2]))
    for name in ["equal", "not_equal", "less_equal", "greater_equal"]:
        yield call(name, {"X": WHOLE, "Y": ints(5)}, getattr(np, name)(WHOLE, 5), axis=-1)
    a, b = ints(0, 0, 6, 5), ints(0, 3, 0, 12)
    for kind, name in itertools.product(["logical", "bitwise"], ["and", "or", "xor"]):
        function = getattr(np, f"{kind}_{name}")
        yield call(f"{kind}_{name}", {"X": a, "Y": b}, function(a, b))
        yield call(f"{kind}_{name}", {"X": a > 0, "Y": b > 0}, function(a > 0, b > 0))
    yield call("logical_not", a, a == 0)
    yield call("bitwise_not", a, ~a)
    yield call("bitwise_not", a > 0, a == 0)
    shifted = {"x": WHOLE, "y": ints(2)}
    yield call("bitwise_left_shift", shifted, {"out": WHOLE << 2})
    yield call("bitwise_right_shift", shifted, {"out": WHOLE >> 2})
    logical = (WHOLE.view(np.uint32) >> 2).view(np.int32)
    yield call("bitwise_right_shift", shifted, {"out": logical}, is_arithmetic=False)
    yield call("atan2", {"X1": X, "X2": UNIT}, np.arctan2(X, UNIT))
    yield call("where", {"X": X, "Y": UNIT, "Condition": X > 0}, np.where(X > 0, X, UNIT))
    yield call("sum", {"X": named("x", [X, UNIT, X])}, 2 * X + UNIT)


def reductions():
    for name in ["sum", "mean", "max", "min", "amax", "amin", "prod"]:
        function = getattr(np, name)
        yield call(f"reduce_{name}", CUBE, function(CUBE, (0, 2), keepdims=True), **KEPT)
    yield call("reduce_sum", CUBE, CUBE.sum(0))
    yield call("reduce_sum", CUBE, CUBE.sum(), dim=[1], reduce_all=True)
    yield call("reduce_sum", CUBE, CUBE.sum(), dim=[])
    yield call("reduce_sum", SCALAR, SCALAR, dim=[0])
    yield call("reduce_sum", X > 0, (X > 0).sum(1), dim=[1], in_dtype=0, out_dtype=3)
    yield call("reduce_all", X > -2, (X > -2).all(1), dim=[1])
    yield call("reduce_any", X > 2, (X > 2).any(0))
    yield call("mean", X, X.mean())
    yield call("logsumexp", X, special.logsumexp(X, 1, keepdims=True), axis=[1], keepdim=True)
    yield call("arg_max", CUBE, CUBE.argmax(1, keepdims=True), axis=1, keepdims=True, dtype=2)
    yield call("arg_min", CUBE, CUBE.argmin(), axis=0, flatten=True)
    yield call("cumsum", X, X.cumsum(), axis=None, flatten=True)
    yield call("cumsum", SCALAR, SCALAR, axis=0)
    later = X[::-1].cumsum(0)[::-1] - X
    yield call("cumsum", X, later, axis=0, flatten=False, exclusive=True, reverse=True)
    rising, falling = ({"Out": s * np.sort(s * X), "Indices": np.argsort(s * X)} for s in (1, -1))
    yield call("argsort", X, falling, descending=True)
    yield call("top_k", X, {name: each[:, :2] for name, each in falling.items()}, k=2)
    least = {name: each[:, :3] for name, each in rising.items()}
    yield call("top_k_v2", {"X": X, "K": ints(3)}, least, largest=False)


KEPT = {"dim": [0, -1], "keep_dim": True}


def shapes():
    for name in "reshape", "reshape2":
        yield call(name, CUBE, CUBE.reshape(2, 6, 2), shape=[0, -1, 2])
    yield call("reshape2", {"X": X, "Shape": ints(2, 10)}, X.reshape(2, 10), shape=[20])
    yield call("reshape2", {"X": X, "ShapeTensor": pieces(-1, 2)}, X.reshape(10, 2), shape=[-1, -1])
    for name in "transpose", "transpose2":
        yield call(name, CUBE, CUBE.transpose(1, 2, 0), axis=[1, 2, 0])
    yield call("squeeze", X[None, :, None], X)
    yield call("squeeze2", X[None, :, None], X[None], axes=[-2, 1])
    yield call("unsqueeze", X, X[:, None, :, None], axes=[1, -1])
    yield call("unsqueeze2", {"X": X, "AxesTensorList": pieces(0, 0)}, X[None, None])
    yield call("flatten_contiguous_range", CUBE, CUBE.reshape(2, 12), start_axis=1, stop_axis=-1)
    yield call("assign", X, X)
    both = named("x", [X, UNIT])
    yield call("concat", {"X": both, "AxisTensor": ints(1)}, np.hstack([X, UNIT]))
    yield call("concat", {"X": named("x", [WHOLE]), "AxisTensor": ints(0)}, WHOLE)
    yield call("stack", {"X": both}, {"Y": np.stack([X, UNIT], 1)}, axis=1)
    thirds, halves = named("out", np.split(X, [1, 3], 1)), named("out", np.split(X, 2))
    yield call("split", X, thirds, sections=[1, -1, 2], axis=1)
    yield call("split", {"X": X, "SectionsTensorList": pieces(2, 2)}, halves, sections=[-1, -1])
    yield call("split_with_num", X, halves, num=2)
    yield call("unstack", X, {"Y": named("y", X.T)}, axis=-1, num=5)
    yield call("unbind", X, named("out", X))
    yield call("tile", X, np.tile(X, (2, 1, 3)), repeat_times=[2, 1, 3])
    yield call("tile", {"X": X, "RepeatTimes": ints(2)}, np.tile(X, 2))
    spread = np.broadcast_to(X[:, :1], (2, 4, 3))
    yield call("expand_v2", X[:, :1], spread, shape=[2, -1, 3])
    yield call("expand_as_v2", X[:, :1], spread, target_shape=[2, 4, 3])
    for name in "flip", "reverse":
        yield call(name, X, X[:, ::-1], axis=[1])
    padded = np.pad(X, [(0, 1), (2, 3)], constant_values=0.5)
    yield call("pad", X, padded, paddings=[0, 1, 2, 3], pad_value=0.5)
    yield call("tril_triu", X, np.tril(X, 1), diagonal=1, lower=True)
    yield call("tril_triu", X, np.triu(X, -1), diagonal=-1)
    yield call("tril", X, np.tril(X, 1), diagonal=1)
    yield call("triu", X, np.triu(X, 1), diagonal=1)
    bounds = {"axes": [2, 0], "ends": [99, 2], "infer_flags": [-1, -1]}
    inputs = {"Input": CUBE, "StartsTensor": ints(-3, 1)}
    yield call("slice", inputs, CUBE[1, :, -3:], **bounds, decrease_axis=[0])
    inputs = {"Input": CUBE, "StridesTensorList": pieces(2, 1)}
    yield call("strided_slice", inputs, CUBE[1:, :, ::2], **bounds, starts=[0, 1])


def indexing():
    index, grid = ints(3, 0, 3), ints([0, 4], [1, 1], [2, 0], [3, 2])
    yield call("gather", {"X": X, "Index": index[:, None]}, X[index], overwrite=False)
    yield call("gather", {"X": X, "Index": index, "Axis": ints(1)}, X[:, index])
    yield call("index_select", {"X": X, "Index": index}, X[:, index], dim=1)
    rows = X[index] * (index != 0)[:, None]
    yield call("lookup_table_v2", {"W": X, "Ids": index}, rows, padding_idx=0)
    taken = np.take_along_axis(X, grid, 1)
    yield call("take_along_axis", {"Input": X, "Index": grid}, {"Result": taken}, Axis=1)
    yield call("index_sample", {"X": X, "Index": grid}, taken)
    added, put = X.copy(), X.copy()
    np.add.at(added, index, UNIT[:3])
    yield call("index_add", {"X": X, "AddValue": UNIT[:3], "Index": index}, added, axis=0)
    np.add.at(put, (np.arange(4)[:, None], grid), taken)
    inputs = {"Input": X, "Index": grid, "Value": taken}
    yield call("put_along_axis", inputs, {"Result": put}, Axis=1, Reduce="add")


def standard(x, axes, eps):
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    return (x - mean) / np.sqrt(variance + eps), mean.squeeze(axes), variance.squeeze(axes)


def layers():
    y, vector = data(5, 4), data(4)
    yield call("matmul_v2", {"X": X, "Y": y}, X.T @ y.T, trans_x=True, trans_y=True)
    yield call("matmul_v2", {"X": vector, "Y": CUBE}, CUBE @ vector, trans_x=True, trans_y=True)
    yield call("matmul", {"X": CUBE, "Y": y}, CUBE @ y.T / 2, transpose_Y=True, alpha=0.5)
    outer = {"X": vector, "Y": y[:, 0]}, np.outer(vector, y[:, 0])
    yield call("matmul", *outer, transpose_X=True, transpose_Y=True)
    yield call("bmm", {"X": CUBE, "Y": data(2, 4, 2)}, CUBE @ data(2, 4, 2))
    yield call("mul", {"X": CUBE, "Y": X}, CUBE @ X, x_num_col_dims=2)
    yield call("mv", {"X": y, "Vec": vector}, y @ vector)
    yield call("dot", {"X": X, "Y": UNIT}, (X * UNIT).sum(1))
    yield call("addmm", {"Input": vector, "X": X, "Y": y}, 2 * X @ y - vector, Alpha=2.0, Beta=-1.0)
    yield call("softmax", X, special.softmax(X, 0), axis=0, use_cudnn=False, is_test=True)
    yield call("softmax", SCALAR, np.ones(()), axis=-1)
    yield call("log_softmax", X, special.log_softmax(X, -1))


def losses():
    op, chances = "softmax_with_cross_entropy", special.softmax(CUBE, 1)
    labels = np.array([[[0, 2, 1, 1]], [[2, 0, 0, 1]]])
    loss = -np.log(np.take_along_axis(chances, labels, 1)) * (labels != 1)
    outputs, attrs = {"Loss": loss, "Softmax": chances}, {"axis": 1, "ignore_index": 1}
    yield call(op, {"Logits": CUBE, "Label": labels}, outputs, **attrs)
    yield call(op, {"Logits": chances, "Label": labels}, outputs, **attrs, use_softmax=False)
    soft = special.softmax(-X, 1)
    loss = -(soft * special.log_softmax(X, 1)).sum(1, keepdims=True)
    yield call(op, {"Logits": X, "Label": soft}, {"Loss": loss}, soft_label=True)


def norms():
    y, mean, variance = standard(CUBE, (1, 2), 5e-4)
    outputs = {"Y": y * data(12).reshape(3, 4), "Mean": mean, "Variance": variance}
    yield call("layer_norm", {"X": CUBE, "Scale": data(12)}, outputs, epsilon=5e-4)
    x, scale, bias = data(2, 4, 3, 2), data(4), data(4, low=0)
    inputs = {"X": x, "Scale": scale, "Bias": bias}

    def affine(y):
        return y.reshape(x.shape) * scale[:, None, None] + bias[:, None, None]

    y, mean, variance = standard(x.reshape(2, 2, 12), 2, 1e-5)
    outputs = {"Y": affine(y), "Mean": mean, "Variance": variance}
    yield call("group_norm", inputs, outputs, groups=2)
    last = {"X": x.transpose(0, 2, 3, 1)}, {"Y": affine(y).transpose(0, 2, 3, 1)}
    yield call("group_norm", inputs | last[0], outputs | last[1], groups=2, data_layout="NHWC")
    y, mean, variance = standard(x, (2, 3), 0.25)
    saved = {"SavedMean": mean.ravel(), "SavedVariance": (variance.ravel() + 0.25) ** -0.5}
    yield call("instance_norm", inputs, {"Y": affine(y)} | saved, epsilon=0.25)
    inputs = inputs | {"Mean": scale, "Variance": bias}
    y = (x - scale[:, None, None]) / np.sqrt(bias[:, None, None] + 5e-4)
    yield call("batch_norm", inputs, {"Y": affine(y)}, epsilon=5e-4, is_test=True)
    y, mean, variance = standard(x, (0, 2, 3), 1e-5)
    running = {"MeanOut": (scale + mean) / 2, "VarianceOut": (bias + variance) / 2}
    yield call("batch_norm", inputs, {"Y": affine(y)} | running, is_test=False, momentum=0.5)


IMAGES = data(2, 2, 6, 5)


def windows(margins, window, strides, fill=0.0):
    padded = np.pad(IMAGES, [(0, 0), (0, 0), *margins], constant_values=fill)
    views = np.lib.stride_tricks.sliding_window_view(padded, window, (2, 3))
    return views[:, :, :: strides[0], :: strides[1]]


def channels_last(images):
    return images.transpose(0, 2, 3, 1)


def convolutions():
    weight = data(4, 2, 3, 2)
    inputs = {"Input": IMAGES, "Filter": weight}
    for margins, attrs in [
        ([(1, 1), (2, 2)], {"paddings": [1, 2], "data_format": "AnyLayout", "use_cudnn": False}),
        ([(0, 1), (3, 2)], {"paddings": [0, 1, 3, 2], "exhaustive_search": False}),
        ([(0, 1), (0, 1)], {"paddings": [5, 5], "padding_algorithm": "SAME", "dilations": [2, 2]}),
        ([(0, 0), (0, 0)], {"paddings": [5, 5], "padding_algorithm": "VALID"}),
    ]:
        y = np.einsum("nchwij,ocij->nohw", windows(margins, (3, 2), (2, 1)), weight)
        yield call("conv2d", inputs, {"Output": y}, strides=[2, 1], **attrs)
    y = np.einsum("nchwij,cij->nhwc", windows([(0, 0)] * 2, (3, 2), (1, 1)), weight[0])
    inputs = {"Input": channels_last(IMAGES), "Filter": weight[0][:, None]}
    yield call("depthwise_conv2d", inputs, {"Output": y}, groups=2, data_format="NHWC")
    full = np.zeros((2, 2, 14, 6))
    for i, j in np.ndindex(3, 2):
        full[:, :, i : i + 12 : 2, j : j + 5] += IMAGES * weight[0, :, i, j, None, None]
    inputs, attrs = (
        {"Input": IMAGES, "Filter": weight[0][:, None]},
        {"strides": [2, 1], "groups": 2},
    )
    uneven = {"Output": full[:, :, 1:13, :4]}
    yield call("conv2d_transpose", inputs, uneven, **attrs, paddings=[1, 0, 0, 2])
    yield call("conv2d_transpose", inputs, {"Output": full}, **attrs, output_size=[14, 6])
    attrs |= {"paddings": [1, 1], "output_padding": [1, 0]}
    yield call("depthwise_conv2d_transpose", inputs, {"Output": full[:, :, 1:13, 1:5]}, **attrs)


def pools():
    sizes = {"ksize": [3, 2], "strides": [2, 2]}
    for kind, reduce in ("max", np.nanmax), ("avg", np.nanmean):
        for margins, attrs in [
            ([(1, 1), (1, 1)], {"paddings": [1, 1]}),
            ([(2, 1), (0, 1)], {"paddings": [2, 1, 0, 1]}),
            ([(0, 1), (0, 1)], {"ceil_mode": True}),
            ([(0, 1), (0, 1)], {"padding_algorithm": "SAME"}),
        ]:
            y = reduce(windows(margins, (3, 2), (2, 2), np.nan), (4, 5))
            yield call("pool2d", IMAGES, y, pooling_type=kind, **sizes, **attrs)
        attrs = {"pooling_type": kind, "data_format": "NHWC", "paddings": [1, 1], **sizes}
        y = channels_last(reduce(IMAGES, (2, 3), keepdims=True))
        yield call("pool2d", channels_last(IMAGES), y, global_pooling=True, **attrs)
        spans = [slice(0, 2), slice(1, 4), slice(3, 5)]
        y = np.stack([reduce(IMAGES[..., span], (2, 3)) for span in spans], 1)[:, None]
        yield call("pool2d", channels_last(IMAGES), y, adaptive=True, **attrs | {"ksize": [1, 3]})
    for paddings in [1, 1, 1, 1], [2, 1, 1, 0]:
        y = windows([paddings[:2], paddings[2:]], (3, 2), (2, 2)).mean((4, 5))
        attrs = {"paddings": paddings, "exclusive": False, "norm_type": 3.0}
        yield call("pool2d", IMAGES, y, pooling_type="avg", **sizes, **attrs)
    y = (windows([(1, 1), (0, 1)], (3, 2), (2, 2)) ** 4).sum((4, 5)) ** 0.25
    attrs = {"paddings": [1, 1, 0, 1], "norm_type": 4}
    yield call("lp_pool2d", IMAGES, y, pooling_type="lp", **sizes, **attrs)


def sampled(rows, columns):
    wide = np.apply_along_axis(lambda line: np.interp(columns, range(5), line), 3, IMAGES)
    return np.apply_along_axis(lambda line: np.interp(rows, range(6), line), 2, wide)


def interpolations():
    rows, columns = np.arange(3), np.arange(8)
    size, loose = {"out_h": 3, "out_w": 8}, {"align_corners": False}
    corners, steps = (rows * 2.5, columns * 4 / 7), (rows * 2, columns * 5 / 8)
    centres = rows * 2 + 0.5, (columns + 0.5) * 5 / 8 - 0.5
    yield call("bilinear_interp", {"X": IMAGES, "OutSize": ints(3, 8)}, sampled(*corners))
    yield call("bilinear_interp_v2", IMAGES, sampled(*steps), **size, **loose)
    yield call("bilinear_interp_v2", IMAGES, sampled(*centres), **size, **loose, align_mode=0)
    y = sampled(rows * 2, np.arange(7) / 1.5)
    yield call("bilinear_interp_v2", IMAGES, y, scale=[0.5, 1.5], **loose)
    nearest = {"interp_method": "nearest"}
    y = sampled(*(np.floor(each + 0.5) for each in corners))
    yield call("nearest_interp", {"X": IMAGES, "SizeTensor": pieces(3, 8)}, y, **nearest)
    x, y = map(channels_last, (IMAGES, sampled(*map(np.floor, steps))))
    yield call("nearest_interp_v2", x, y, **size, **loose, **nearest, data_layout="NHWC")


FAMILIES = [activations, elementwise, reductions, shapes, indexing, layers, losses, norms]
FAMILIES += [convolutions, pools, interpolations]
CALLS = [each for family in FAMILIES for each in family()]
