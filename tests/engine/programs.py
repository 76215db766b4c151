"""Random programs, as a Hypothesis strategy, and ways to compare their results."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

import opwire as ow

SHAPES = [(), (5,), (1, 6), (4, 6), (6, 4), (2, 3, 4), (3, 1, 4), (2, 3, 2, 2), (0, 3), (70, 2, 3)]
# Functions that every device rounds correctly, so that their bits must agree everywhere.
EXACT_UNARY = ["neg", "abs", "relu", "square", "ceil", "round", "sign", "sqrt", "reciprocal"]
EXACT_BINARY = ["add", "sub", "mul", "div", "maximum", "minimum", "remainder"]
LIBRARY_UNARY = ["sin", "exp", "log1p", "tanh", "erf", "gelu", "sigmoid", "softplus", "atan"]
LIBRARY_BINARY = ["pow", "atan2"]
# Functions with no jump, pole or fast growth, under which a last-bit difference stays small.
SMOOTH_UNARY = ["neg", "sin", "tanh", "sigmoid", "atan", "softplus"]
SMOOTH_BINARY = ["add", "sub", "mul"]


@dataclass
class Example:
    program: ow.Program
    feed: dict
    grad_outputs: dict

    def run(self, place, fuse, grads=False):
        seeds = self.grad_outputs if grads else None
        return place.run(self.program, self.feed, fuse=fuse, grad_outputs=seeds)

    def __repr__(self):
        return str(self.program)


def _view(draw, x):
    if x.ndim == 0:
        return x[None]
    axis = draw(st.integers(0, x.ndim - 1))
    before = (slice(None),) * axis
    widths = [(1, 2) if each == axis else (0, 0) for each in range(x.ndim)]
    views = [
        lambda: ow.transpose(x, draw(st.permutations(range(x.ndim)))),
        lambda: ow.reshape(x, x.shape[::-1]),
        lambda: ow.reshape(x, (x.size,)),
        lambda: ow.flip(x, axis),
        lambda: x[*before, draw(st.integers(0, 1)) :: draw(st.sampled_from([1, 2, -1]))],
        lambda: ow.broadcast_to(x, (2, *x.shape)),
        lambda: ow.broadcast_to(x[..., None], (*x.shape, 3)),
        lambda: ow.concat([x, -x], axis),
        lambda: ow.pad(x, widths, 0.5),
        lambda: ow.take(x, [0, -1, 0] if x.shape[axis] else [], axis),
    ]
    return draw(st.sampled_from(views[: 10 if x.ndim < 5 and x.size < 2000 else 5]))()


def _reduction(draw, x):
    if x.ndim == 0 or x.size == 0:
        return ow.sum(x)
    axes = tuple(draw(st.sets(st.integers(0, x.ndim - 1), min_size=1)))
    keep = draw(st.booleans())
    reductions = [
        lambda: ow.mean(x, axes, keep),
        lambda: ow.sum(x, -1, keep) / x.shape[-1],
        lambda: ow.logsumexp(x, axes, keep),
        lambda: ow.var(x, axes, keep),
        lambda: x - ow.mean(x, axes, True),
        lambda: ow.softmax(x, axes[0]),
        lambda: ow.log_softmax(x),
        lambda: ow.layer_norm(x, eps=0.5),
        lambda: ow.rms_norm(x, eps=0.5),
        lambda: ow.tanh(ow.cumsum(x, axes[0])),
        lambda: ow.tanh(x @ np.full((x.shape[-1], 2), 0.25, x.dtype)),
    ]
    return draw(st.sampled_from(reductions))()


def _partner(draw, x, values):
    """A scalar, or an earlier value that broadcasts with `x` as it is or once reshaped."""
    options = [lambda: 0.75]
    for other in values:
        pairs = zip(x.shape[::-1], other.shape[::-1], strict=False)
        if all(a == b or 1 in (a, b) for a, b in pairs) and x.size * other.size < 10**5:
            options.append(lambda other=other: other)
        elif other.size == x.size:
            options.append(lambda other=other: ow.reshape(other, x.shape))
    return draw(st.sampled_from(options[::-1]))()


@st.composite
def programs(draw, dtypes, unary, binary, reductions):
    dtype = draw(st.sampled_from(dtypes))
    shape = draw(st.sampled_from(SHAPES))
    random = np.random.default_rng(draw(st.integers(0, 9)))
    shapes = {"x": shape, "y": shape, "b": shape[-1:]}
    feed = {name: random.normal(size=each).astype(dtype) for name, each in shapes.items()}
    outputs = {}

    def function(**inputs):
        values = list(inputs.values())
        kinds = ["unary", "binary", "binary", "view"] + ["reduction"] * 2 * reductions
        for _ in range(draw(st.integers(1, 12))):
            x = draw(st.sampled_from(values[:-5:-1]))
            kind = draw(st.sampled_from(kinds))
            if kind == "unary":
                values.append(getattr(ow, draw(st.sampled_from(unary)))(x))
            elif kind == "binary":
                op = getattr(ow, draw(st.sampled_from(binary)))
                values.append(op(x, _partner(draw, x, values)))
            else:
                values.append((_view if kind == "view" else _reduction)(draw, x))
        chosen = [values[-1], *draw(st.lists(st.sampled_from(values), max_size=2))]
        outputs.update({f"out{number}": value for number, value in enumerate(chosen)})
        return outputs

    program = ow.trace(function, **feed)
    seeds = {name: random.normal(size=y.shape).astype(dtype) for name, y in outputs.items()}
    return Example(program, feed, seeds)


def assert_same_bits(got, expected):
    """Equal bit for bit, but that all NaNs are alike."""
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    got, expected = (np.asarray(x, np.float64) for x in (got, expected))
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(*(np.signbit(x) & ~np.isnan(x) for x in (got, expected)))


def assert_close(got, expected):
    """For float64 results of smooth programs, whose sums may be ordered differently."""
    for mine, theirs in [(got.outputs, expected.outputs), (got.grads, expected.grads)]:
        assert mine.keys() == theirs.keys()
        for name, value in theirs.items():
            scale = np.abs(value).max(initial=1)
            np.testing.assert_allclose(mine[name], value, 0, 1e-10 * scale, strict=True)
