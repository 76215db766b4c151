"""Random tensors from raw generator bits and exactly rounded arithmetic.

NumPy's distributions and its maths functions differ between releases and processors. The bit
stream of PCG64, and IEEE 754's basic operations, do not.
"""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from opwire_kernels.dtypes import ALL_FLOATS, BOOL, FLOAT8S, Array, DType, is_narrow
from opwire_kernels.program import Shape

from ..precision import format_of, saturated

T = TypeVar("T")

# Big tensors repeat this many values: a prime, so no power-of-two slip lands on an equal one.
_PERIOD = 16381


@dataclass(frozen=True, slots=True)
class Sample:
    """The inputs and attributes of a case, before they are laid out in memory."""

    label: str
    inputs: Sequence[Array | None]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    upstream: Array | bool = True
    """The upstream gradient: True for a random one, False for the forward pass alone.

    For an op of several results, a tensor goes to each result that it fits.
    """
    places_only: bool = False
    layouts: Sequence[str] = ("dense",)
    """Given in turn to the inputs and the upstream gradient."""
    scaling: str = ""
    """How the upstream gradient is scaled, if it is: one of `variants.SCALINGS`."""
    typical: bool = False
    reuses_buffers: bool = False
    """This and `typical` mean what `Case`'s do."""


class Draw:
    """A seeded source of tensors of one dtype.

    `uniform`, `bell`, `scattered` and `integers` give raw numbers, for `tensor` to convert.
    """

    def __init__(
        self,
        dtype: DType,
        seed: int,
        stream: str = "",
        large: bool = False,
        real_sizes: bool = False,
    ) -> None:
        self.dtype = dtype
        self.is_float = dtype in ALL_FLOATS
        self.large = large
        """Whether to spend time on sizes beyond the usual."""
        self.real_sizes = real_sizes
        """Whether to include the sizes of real models, which take most of a validation's time."""
        self._source = np.random.PCG64([zlib.crc32(f"{stream} {dtype.name}".encode()), seed])

    def bits(self, shape: Shape) -> Array:
        return np.asarray(self._source.random_raw(math.prod(shape))).reshape(shape)

    def integers(self, shape: Shape, low: int, high: int) -> Array:
        """From `low` to `high`, both included."""
        return np.asarray((self.bits(shape) % np.uint64(high - low + 1)).astype(np.int64) + low)

    def integer(self, low: int, high: int) -> int:
        return int(self.integers((), low, high))

    def choice(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]

    def pick(self, shape: Shape, values: Array) -> Array:
        return np.asarray(values[self.integers(shape, 0, len(values) - 1)])

    def chance(self, shape: Shape, one_in: int) -> Array:
        return np.asarray(self.integers(shape, 1, one_in) == 1)

    def signs(self, shape: Shape) -> Array:
        return np.asarray(self.integers(shape, 0, 1) * 2 - 1)

    def shuffled(self, values: Array) -> Array:
        """In a random order along the last axis."""
        return values[..., np.argsort(self.bits(values.shape[-1:]), kind="stable")]

    def uniform(self, shape: Shape, low: float, high: float) -> Array:
        return np.asarray(low + (self.bits(shape) >> np.uint64(11)) * (2.0**-53 * (high - low)))

    def bell(self, shape: Shape) -> Array:
        """Between -3 and 3, mostly small."""
        even = self.uniform(shape, -1, 1)
        return np.asarray(even * (1 + 2 * even * even))

    def scattered(self, shape: Shape, low: int, high: int) -> Array:
        """Both signs, with exponents spread evenly from `low` to `high`."""
        exponents = self.integers(shape, low, high).astype(np.int32)
        return np.asarray(np.ldexp(self.uniform(shape, 1, 2) * self.signs(shape), exponents))

    def tensor(self, values: Any, dtype: DType | None = None) -> Array:
        """`values` in the dtype under test. Integers wrap, and float8 saturates."""
        dtype = dtype or self.dtype
        with np.errstate(all="ignore"):
            if dtype in FLOAT8S:
                values = np.asarray(values, np.float64)
                values = np.where(np.isinf(values), values, saturated(values, dtype))
            # Said in two steps, because libraries differ in whether they take two.
            return np.asarray(values, np.float32 if is_narrow(dtype) else None).astype(dtype)

    def ordinary(self, shape: Shape) -> Array:
        """Modest values of both signs, with every bit of the significand in use."""
        if self.dtype == BOOL:
            return self.chance(shape, 2)
        if math.prod(shape) > _PERIOD:
            return np.resize(self.ordinary((_PERIOD,)), shape)
        return self.tensor(self.bell(shape) if self.is_float else self.integers(shape, -100, 100))

    def modest(self, shape: Shape) -> Array:
        """Values at which no function is near a pole or saturates. Floats are below 1 in size."""
        if not self.is_float:
            return self.ordinary(shape)
        return self.tensor(self.uniform(shape, 0.25, 0.75) * self.signs(shape))

    def anything(self, shape: Shape) -> Array:
        """Finite values of every magnitude."""
        if self.dtype == BOOL:
            return self.chance(shape, 2)
        if self.is_float:
            form = format_of(self.dtype)
            low, high = math.frexp(form.subnormal)[1] - 1, math.frexp(form.largest)[1] - 1
            return self.tensor(self.scattered(shape, low, high).clip(-form.largest, form.largest))
        width = 8 * self.dtype.itemsize
        shifts = np.maximum(self.integers(shape, -width // 2, width - 2), 0) + 64 - width
        return self.tensor(self.bits(shape).view(np.int64) >> shifts)

    def mixed(self, shape: Shape, usual: Array | None = None) -> Array:
        """`usual` or ordinary values, with special ones and ones of any magnitude among them."""
        if usual is None and math.prod(shape) > _PERIOD:
            return np.resize(self.mixed((_PERIOD,)), shape)
        usual = self.ordinary(shape) if usual is None else usual
        odd = np.where(self.chance(shape, 2), self.pick(shape, self.specials), self.anything(shape))
        return np.where(self.chance(shape, 4), odd, usual)

    def tied(self, shape: Shape) -> Array:
        """A few small values, so that most have an equal."""
        low = 0 if self.dtype == BOOL else -2
        return self.tensor(self.integers(shape, low, low + (1 if self.dtype == BOOL else 4)))

    @property
    def specials(self) -> Array:
        """The values at which arithmetic changes its behaviour."""
        if self.dtype == BOOL:
            return np.array([False, True])
        if not self.is_float:
            info = np.iinfo(self.dtype)
            widths = (7, 8, 15, 24, 31, 32, 53) + (63,) * (info.max > 2**63)
            edges = [2**bits + more for bits in widths for more in (-1, 0, 1)]
            values = [0, 1, 2, 3, 6, 7, *edges, info.max - 1, info.max, info.max + 1]
            values += [-each for each in values[1:]]
            return np.array([each for each in values if info.min <= each <= info.max], self.dtype)
        form = format_of(self.dtype)
        small = [0, form.subnormal, form.normal - form.subnormal, form.normal, 1.75 * form.normal]
        middle = [0.1, 0.25, 0.5, 1 - form.unit, 1, 1 + 2 * form.unit, 1.5, 2, 2.5, 3, 12]
        large = [2.0**form.digits - 1, form.largest / 2, form.largest, math.inf, math.nan]
        sizes = np.array(small + middle + large)
        return self.tensor(np.concatenate([sizes, np.copysign(sizes, -1)]))
