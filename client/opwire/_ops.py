"""Every op as a typed method. Generated from the registry by `make generate`; do not edit."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from numpy.typing import DTypeLike

TensorLike: TypeAlias = Any
"""An array, nested lists, a Python scalar, another framework's CPU tensor, or a traced value."""
OpResult = TypeVar("OpResult")


class Ops(Generic[OpResult]):
    """The op namespace of places and batches."""

    def _op(self, name: str, values: Sequence[Any], attrs: Mapping[str, Any]) -> OpResult:
        raise NotImplementedError

    def _flat(self, name: str, tensors: Any) -> Sequence[Any]:
        raise NotImplementedError

    def abs(self, x: TensorLike, /) -> OpResult:
        """Absolute value. The gradient at 0 is 0."""
        return self._op("abs", (x,), {})

    def acos(self, x: TensorLike, /) -> OpResult:
        """Inverse cosine; NaN outside [-1, 1]."""
        return self._op("acos", (x,), {})

    def add(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """`a + b`."""
        return self._op("add", (a, b), {})

    def all(
        self, x: TensorLike, /, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> OpResult:
        """Whether every element over `axis` holds."""
        return self._op("all", (x,), {"axis": axis, "keepdims": keepdims})

    def any(
        self, x: TensorLike, /, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> OpResult:
        """Whether any element over `axis` holds."""
        return self._op("any", (x,), {"axis": axis, "keepdims": keepdims})

    def argmax(self, x: TensorLike, /, axis: int | None = None, keepdims: bool = False) -> OpResult:
        """The int64 position of the first largest element, or of the first NaN."""
        return self._op("argmax", (x,), {"axis": axis, "keepdims": keepdims})

    def argmin(self, x: TensorLike, /, axis: int | None = None, keepdims: bool = False) -> OpResult:
        """The int64 position of the first smallest element, or of the first NaN."""
        return self._op("argmin", (x,), {"axis": axis, "keepdims": keepdims})

    def asin(self, x: TensorLike, /) -> OpResult:
        """Inverse sine; NaN outside [-1, 1]."""
        return self._op("asin", (x,), {})

    def atan(self, x: TensorLike, /) -> OpResult:
        """Inverse tangent."""
        return self._op("atan", (x,), {})

    def atan2(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """The angle of the point with ordinate `a` and abscissa `b`, in [-pi, pi]."""
        return self._op("atan2", (a, b), {})

    def attention(
        self,
        q: TensorLike,
        k: TensorLike,
        v: TensorLike,
        /,
        causal: bool = False,
        scale: float | None = None,
    ) -> OpResult:
        """`softmax(q @ k.T * scale) @ v` on (..., L, D); `scale` defaults to `1 / sqrt(D)`.

        With `causal`, query `i` sees keys 0 to `i`.
        """
        return self._op("attention", (q, k, v), {"causal": causal, "scale": scale})

    def avg_pool2d(
        self,
        x: TensorLike,
        /,
        window: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int] = 0,
        data_format: str = "NCHW",
    ) -> OpResult:
        """Each window's average, padding counted as zeros. `stride` defaults to `window`."""
        return self._op(
            "avg_pool2d",
            (x,),
            {"window": window, "stride": stride, "padding": padding, "data_format": data_format},
        )

    def batch_norm(
        self,
        x: TensorLike,
        mean: TensorLike,
        var: TensorLike,
        /,
        weight: TensorLike | None = None,
        bias: TensorLike | None = None,
        eps: float = 1e-05,
        data_format: str = "NCHW",
    ) -> OpResult:
        """`(x - mean) / sqrt(var + eps) * weight + bias` per channel: the inference form."""
        return self._op(
            "batch_norm", (x, mean, var, weight, bias), {"eps": eps, "data_format": data_format}
        )

    def bias_add(self, x: TensorLike, bias: TensorLike, /, data_format: str = "NCHW") -> OpResult:
        """Adds `bias` along the channel axis: the last for `"NHWC"`, else axis 1."""
        return self._op("bias_add", (x, bias), {"data_format": data_format})

    def broadcast_to(self, x: TensorLike, /, shape: int | Sequence[int]) -> OpResult:
        """Repeats `x` along new leading axes and axes of size 1."""
        return self._op("broadcast_to", (x,), {"shape": shape})

    def cast(self, x: TensorLike, /, dtype: DTypeLike) -> OpResult:
        """Converts to `dtype`. Floats become integers by truncation, saturating, with NaN as 0."""
        return self._op("cast", (x,), {"dtype": dtype})

    def ceil(self, x: TensorLike, /) -> OpResult:
        """Rounds up to a whole number."""
        return self._op("ceil", (x,), {})

    def clip(
        self, x: TensorLike, /, min: float | None = None, max: float | None = None
    ) -> OpResult:
        """Limits `x` to [min, max]; `max` wins if they cross. The gradient passes at the bounds."""
        return self._op("clip", (x,), {"min": min, "max": max})

    def concat(self, xs: Sequence[TensorLike], /, axis: int = 0) -> OpResult:
        """Joins a list of tensors along `axis`."""
        return self._op("concat", self._flat("concat", xs), {"axis": axis})

    def conv2d(
        self,
        x: TensorLike,
        weight: TensorLike,
        /,
        bias: TensorLike | None = None,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        data_format: str = "NCHW",
    ) -> OpResult:
        """Cross-correlation of images with `weight`, which is (out, in / groups, height, width)."""
        return self._op(
            "conv2d",
            (x, weight, bias),
            {
                "stride": stride,
                "padding": padding,
                "dilation": dilation,
                "groups": groups,
                "data_format": data_format,
            },
        )

    def cos(self, x: TensorLike, /) -> OpResult:
        """Cosine of `x`, in radians."""
        return self._op("cos", (x,), {})

    def cosh(self, x: TensorLike, /) -> OpResult:
        """Hyperbolic cosine."""
        return self._op("cosh", (x,), {})

    def cross_entropy(
        self, logits: TensorLike, labels: TensorLike, /, reduction: str = "mean"
    ) -> OpResult:
        """The negative log-probability of `labels` (N,) under the softmax of `logits` (N, C)."""
        return self._op("cross_entropy", (logits, labels), {"reduction": reduction})

    def cumsum(self, x: TensorLike, /, axis: int = -1) -> OpResult:
        """Running sums along `axis`. Integers give int64."""
        return self._op("cumsum", (x,), {"axis": axis})

    def div(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """`a / b`."""
        return self._op("div", (a, b), {})

    def elu(self, x: TensorLike, /, alpha: float = 1.0) -> OpResult:
        """`x` above 0, else `alpha * expm1(x)`."""
        return self._op("elu", (x,), {"alpha": alpha})

    def equal(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """`a == b`."""
        return self._op("equal", (a, b), {})

    def erf(self, x: TensorLike, /) -> OpResult:
        """The error function."""
        return self._op("erf", (x,), {})

    def exp(self, x: TensorLike, /) -> OpResult:
        """`e` to the power `x`."""
        return self._op("exp", (x,), {})

    def expm1(self, x: TensorLike, /) -> OpResult:
        """`exp(x) - 1`, accurate near 0."""
        return self._op("expm1", (x,), {})

    def flip(self, x: TensorLike, /, axis: int | Sequence[int] | None = None) -> OpResult:
        """Reverses the order along `axis`; by default, along every axis."""
        return self._op("flip", (x,), {"axis": axis})

    def floor(self, x: TensorLike, /) -> OpResult:
        """Rounds down to a whole number."""
        return self._op("floor", (x,), {})

    def floor_divide(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """`a // b` as in Python. An integer divided by zero gives 0."""
        return self._op("floor_divide", (a, b), {})

    def gelu(self, x: TensorLike, /, approximate: str = "none") -> OpResult:
        """`x` times the normal distribution function of `x`, or its `"tanh"` approximation."""
        return self._op("gelu", (x,), {"approximate": approximate})

    def greater(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """`a > b`."""
        return self._op("greater", (a, b), {})

    def greater_equal(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """`a >= b`."""
        return self._op("greater_equal", (a, b), {})

    def isfinite(self, x: TensorLike, /) -> OpResult:
        """Whether `x` is neither infinite nor NaN."""
        return self._op("isfinite", (x,), {})

    def isinf(self, x: TensorLike, /) -> OpResult:
        """Whether `x` is infinite, of either sign."""
        return self._op("isinf", (x,), {})

    def isnan(self, x: TensorLike, /) -> OpResult:
        """Whether `x` is NaN."""
        return self._op("isnan", (x,), {})

    def layer_norm(
        self,
        x: TensorLike,
        /,
        weight: TensorLike | None = None,
        bias: TensorLike | None = None,
        eps: float = 1e-05,
    ) -> OpResult:
        """`(x - mean) / sqrt(variance + eps) * weight + bias`, over the last axis."""
        return self._op("layer_norm", (x, weight, bias), {"eps": eps})

    def leaky_relu(self, x: TensorLike, /, negative_slope: float = 0.01) -> OpResult:
        """`x` above 0, else `negative_slope * x`."""
        return self._op("leaky_relu", (x,), {"negative_slope": negative_slope})

    def less(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """`a < b`."""
        return self._op("less", (a, b), {})

    def less_equal(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """`a <= b`."""
        return self._op("less_equal", (a, b), {})

    def log(self, x: TensorLike, /) -> OpResult:
        """Natural logarithm."""
        return self._op("log", (x,), {})

    def log1p(self, x: TensorLike, /) -> OpResult:
        """`log(1 + x)`, accurate near 0."""
        return self._op("log1p", (x,), {})

    def log2(self, x: TensorLike, /) -> OpResult:
        """Logarithm to base 2."""
        return self._op("log2", (x,), {})

    def log_softmax(self, x: TensorLike, /, axis: int = -1) -> OpResult:
        """The logarithm of `softmax`, without its underflow."""
        return self._op("log_softmax", (x,), {"axis": axis})

    def logical_and(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """Whether both hold."""
        return self._op("logical_and", (a, b), {})

    def logical_not(self, x: TensorLike, /) -> OpResult:
        """The opposite of `x`."""
        return self._op("logical_not", (x,), {})

    def logical_or(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """Whether either holds."""
        return self._op("logical_or", (a, b), {})

    def logsumexp(
        self, x: TensorLike, /, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> OpResult:
        """`log(sum(exp(x)))` over `axis`, without overflow."""
        return self._op("logsumexp", (x,), {"axis": axis, "keepdims": keepdims})

    def matmul(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """The matrix product, as `a @ b` in NumPy: batch axes broadcast, and vectors are taken."""
        return self._op("matmul", (a, b), {})

    def max(
        self, x: TensorLike, /, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> OpResult:
        """The largest element over `axis`, or NaN if there is one. Ties share the gradient."""
        return self._op("max", (x,), {"axis": axis, "keepdims": keepdims})

    def max_pool2d(
        self,
        x: TensorLike,
        /,
        window: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int] = 0,
        data_format: str = "NCHW",
    ) -> OpResult:
        """Each window's maximum; its first gets the gradient. `stride` defaults to `window`."""
        return self._op(
            "max_pool2d",
            (x,),
            {"window": window, "stride": stride, "padding": padding, "data_format": data_format},
        )

    def maximum(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """The larger of `a` and `b`, or NaN if either is. A tie shares the gradient."""
        return self._op("maximum", (a, b), {})

    def mean(
        self, x: TensorLike, /, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> OpResult:
        """The average over `axis`; NaN for no elements."""
        return self._op("mean", (x,), {"axis": axis, "keepdims": keepdims})

    def min(
        self, x: TensorLike, /, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> OpResult:
        """The smallest element over `axis`, or NaN if there is one. Ties share the gradient."""
        return self._op("min", (x,), {"axis": axis, "keepdims": keepdims})

    def minimum(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """The smaller of `a` and `b`, or NaN if either is. A tie shares the gradient."""
        return self._op("minimum", (a, b), {})

    def mul(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """`a * b`."""
        return self._op("mul", (a, b), {})

    def neg(self, x: TensorLike, /) -> OpResult:
        """`-x`. Integers wrap."""
        return self._op("neg", (x,), {})

    def not_equal(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """`a != b`."""
        return self._op("not_equal", (a, b), {})

    def pad(self, x: TensorLike, /, widths: Sequence[Sequence[int]], value: float = 0) -> OpResult:
        """Surrounds `x` with `value`. `widths` has one (before, after) pair per axis."""
        return self._op("pad", (x,), {"widths": widths, "value": value})

    def pow(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """`a` to the power `b`."""
        return self._op("pow", (a, b), {})

    def prod(
        self, x: TensorLike, /, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> OpResult:
        """The product over `axis`. Integers give int64."""
        return self._op("prod", (x,), {"axis": axis, "keepdims": keepdims})

    def reciprocal(self, x: TensorLike, /) -> OpResult:
        """`1 / x`."""
        return self._op("reciprocal", (x,), {})

    def relu(self, x: TensorLike, /) -> OpResult:
        """`max(x, 0)`; NaN stays NaN. The gradient at 0 is 0."""
        return self._op("relu", (x,), {})

    def remainder(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """`a % b` as in Python, with the sign of `b`. An integer modulo zero gives 0."""
        return self._op("remainder", (a, b), {})

    def reshape(self, x: TensorLike, /, shape: int | Sequence[int]) -> OpResult:
        """The same elements, in C order, under `shape`. One size may be -1."""
        return self._op("reshape", (x,), {"shape": shape})

    def rms_norm(
        self, x: TensorLike, /, weight: TensorLike | None = None, eps: float = 1e-05
    ) -> OpResult:
        """`x / sqrt(mean(x * x) + eps) * weight`, over the last axis."""
        return self._op("rms_norm", (x, weight), {"eps": eps})

    def round(self, x: TensorLike, /) -> OpResult:
        """Rounds to the nearest whole number, and halves to the even one."""
        return self._op("round", (x,), {})

    def rsqrt(self, x: TensorLike, /) -> OpResult:
        """`1 / sqrt(x)`."""
        return self._op("rsqrt", (x,), {})

    def sigmoid(self, x: TensorLike, /) -> OpResult:
        """`1 / (1 + exp(-x))`."""
        return self._op("sigmoid", (x,), {})

    def sign(self, x: TensorLike, /) -> OpResult:
        """-1, 0 or 1 by the sign of `x`; NaN stays NaN."""
        return self._op("sign", (x,), {})

    def silu(self, x: TensorLike, /) -> OpResult:
        """`x * sigmoid(x)`."""
        return self._op("silu", (x,), {})

    def sin(self, x: TensorLike, /) -> OpResult:
        """Sine of `x`, in radians."""
        return self._op("sin", (x,), {})

    def sinh(self, x: TensorLike, /) -> OpResult:
        """Hyperbolic sine."""
        return self._op("sinh", (x,), {})

    def slice(
        self,
        x: TensorLike,
        /,
        starts: Sequence[int | None],
        stops: Sequence[int | None],
        steps: Sequence[int | None] | None = None,
    ) -> OpResult:
        """Python slicing of the leading axes, with None for an open end."""
        return self._op("slice", (x,), {"starts": starts, "stops": stops, "steps": steps})

    def softmax(self, x: TensorLike, /, axis: int = -1) -> OpResult:
        """Exponentials normalised to sum to one along `axis`."""
        return self._op("softmax", (x,), {"axis": axis})

    def softplus(self, x: TensorLike, /) -> OpResult:
        """`log(1 + exp(x))`."""
        return self._op("softplus", (x,), {})

    def sqrt(self, x: TensorLike, /) -> OpResult:
        """Square root."""
        return self._op("sqrt", (x,), {})

    def square(self, x: TensorLike, /) -> OpResult:
        """`x * x`."""
        return self._op("square", (x,), {})

    def sub(self, a: TensorLike, b: TensorLike, /) -> OpResult:
        """`a - b`."""
        return self._op("sub", (a, b), {})

    def sum(
        self, x: TensorLike, /, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> OpResult:
        """The sum over `axis`. Integers give int64."""
        return self._op("sum", (x,), {"axis": axis, "keepdims": keepdims})

    def take(self, x: TensorLike, indices: TensorLike, /, axis: int = 0) -> OpResult:
        """The entries at `indices` along `axis`. Negative indices count from the end."""
        return self._op("take", (x, indices), {"axis": axis})

    def tan(self, x: TensorLike, /) -> OpResult:
        """Tangent of `x`, in radians."""
        return self._op("tan", (x,), {})

    def tanh(self, x: TensorLike, /) -> OpResult:
        """Hyperbolic tangent."""
        return self._op("tanh", (x,), {})

    def transpose(self, x: TensorLike, /, axes: int | Sequence[int] | None = None) -> OpResult:
        """Permutes the axes; by default, reverses them."""
        return self._op("transpose", (x,), {"axes": axes})

    def trunc(self, x: TensorLike, /) -> OpResult:
        """Rounds towards zero."""
        return self._op("trunc", (x,), {})

    def var(
        self,
        x: TensorLike,
        /,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
        correction: float = 0,
    ) -> OpResult:
        """The variance over `axis`: summed squared deviations over `count - correction`."""
        return self._op("var", (x,), {"axis": axis, "keepdims": keepdims, "correction": correction})

    def where(self, condition: TensorLike, a: TensorLike, b: TensorLike, /) -> OpResult:
        """`a` where the bool tensor `condition` holds, else `b`."""
        return self._op("where", (condition, a, b), {})
