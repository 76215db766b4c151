"""PyTorch's tensors and dtypes, to and from the forms in which they are stored and sent."""

import torch
from torch import Tensor

from opwire_kernels.errors import brief

from ..stored import StoredTensor
from .tensors import buffer_of, dtype_name, with_layout


def dtype_named(name: str) -> torch.dtype:
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise ValueError(f"PyTorch has no dtype {brief(name)}")
    return dtype


def stored_tensor(tensor: Tensor) -> StoredTensor:
    x = with_layout(tensor, None, torch.device("cpu"))
    data = buffer_of(x).view(torch.uint8).numpy().tobytes()
    return StoredTensor(
        dtype_name(x.dtype), tuple(x.shape), x.stride(), int(x.storage_offset()), data
    )


def loaded_tensor(x: StoredTensor, device: torch.device | None = None) -> Tensor:
    dtype = dtype_named(x.dtype)
    buffer = (
        torch.frombuffer(bytearray(x.data), dtype=dtype) if x.data else torch.empty(0, dtype=dtype)
    )
    try:
        return with_layout(buffer.as_strided(x.shape, x.strides, x.offset), None, device)
    except RuntimeError:
        raise ValueError(f"a tensor of shape {x.shape} does not fit its data") from None
