"""Copies of PyTorch tensors that keep their strides, and their way to NumPy and back."""

import numpy as np
import torch
from torch import Tensor

from opwire_kernels.dtypes import BY_NAME, FLOAT8S, NAMES, Array, as_dtype
from opwire_kernels.frameworks import to_numpy

_ALIGNED_ELEMENTS = 64


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def buffer_of(x: Tensor) -> Tensor:
    """The memory that `x` lies in, gaps included, from the last aligned address before it."""
    offset = int(x.storage_offset())
    reach = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    before = offset % _ALIGNED_ELEMENTS
    length = before + reach + 1 if x.numel() else 0
    return x.detach().as_strided((length,), (1,), offset - before)


def with_layout(
    x: Tensor, dtype: torch.dtype | None = None, device: torch.device | None = None
) -> Tensor:
    """A copy with the same strides, and the same offset from an aligned address."""
    buffer = buffer_of(x.resolve_conj().resolve_neg()).to(device, dtype, copy=True)
    offset = x.storage_offset() % _ALIGNED_ELEMENTS if x.numel() else 0
    return buffer.as_strided(x.shape, x.stride(), offset).detach()


def same_buffers(first: Tensor, second: Tensor) -> bool:
    """Whether they hold the same bits, between their elements too."""
    return bool(torch.equal(*(buffer_of(x).view(torch.uint8) for x in (first, second))))


def refilled(x: Tensor, values: Array | Tensor) -> Tensor:
    """A copy of `x` with other values. Finite ones stay finite, and repeated ones repeated."""
    new, copy = torch.as_tensor(values).to(x.device), with_layout(x)
    if x.is_floating_point():
        most = torch.finfo(x.dtype).max
        new = torch.where(new.isfinite(), new.clamp(-most, most), new)
    once = tuple(slice(None if stride else 1) for stride in x.stride())
    copy[once] = new[once].to(x.dtype)
    return copy


def relaid(x: Tensor, layout: str) -> Tensor:
    """`x` in another of the layouts that `variations.LAYOUTS` names. Gaps hold NaN."""
    if not x.ndim or not x.numel():
        return x
    if layout == "expanded":
        return x[:1].clone().expand(x.shape)
    if layout == "transposed":
        return x.transpose(0, -1).contiguous().transpose(0, -1)
    gap = torch.nan if x.is_floating_point() else 0
    if layout == "offset":
        return x.new_full((x.numel() + 1,), gap)[1:].view(x.shape).copy_(x)
    return x.new_full((*x.shape[:-1], 2 * x.shape[-1] + 3), gap)[..., 1:-2:2].copy_(x)


def as_real(x: Tensor) -> Tensor:
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def host_dtype(dtype: torch.dtype) -> torch.dtype:
    """The one of opwire's dtypes that holds this one's values. Float8 is judged in float32."""
    dtype = dtype.to_real()
    if dtype_name(dtype) in BY_NAME and BY_NAME[dtype_name(dtype)] not in FLOAT8S:
        return dtype
    return torch.float32 if dtype.is_floating_point else torch.int64


def from_numpy(value: object) -> object:
    """A NumPy array as a dense tensor, and any other value as it is."""
    if not isinstance(value, np.ndarray):
        return value
    dtype = as_dtype(value.dtype)
    bits = torch.from_numpy(np.array(value, dtype, order="C").view(f"i{dtype.itemsize}"))
    return bits.view(getattr(torch, NAMES[dtype]))


def as_array(x: Tensor) -> Array:
    """`x` on the host, in one of opwire's dtypes. It may share memory with `x`."""
    return to_numpy(as_real(x.detach()).to("cpu", host_dtype(x.dtype)))


def as_wide_array(x: Tensor) -> Array:
    """As `as_array`, with floats in float64."""
    return np.asarray(as_array(x.double() if x.is_floating_point() else x))
