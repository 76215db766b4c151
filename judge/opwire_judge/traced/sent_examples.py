"""The examples that a request brings along, as PyTorch's tensors."""

from typing import Any

import msgspec

from opwire_kernels.errors import InvalidRequest

from ..arguments import unpack_argument
from ..messages.requests import decoded
from ..stored import StoredTensor
from .stored_tensors import dtype_named, loaded_tensor


def received_examples(data: msgspec.Raw) -> object:
    def tensor(content: Any) -> object:
        x = loaded_tensor(msgspec.convert(content, StoredTensor))
        return x.requires_grad_(bool(content.get("requires_grad")))

    try:
        return unpack_argument(decoded(data, object), {"tensor": tensor, "dtype": dtype_named})
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidRequest(f"expected examples of tensors and plain values: {error}") from None
