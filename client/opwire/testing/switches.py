"""Attributes that any of Paddle's ops may carry, to choose among Paddle's own kernels."""

from collections.abc import Collection
from typing import Any

import numpy as np

# These choose a device, a library or an algorithm, which here is the place's business.
_WITHOUT_EFFECT = {
    *("use_xpu", "use_cudnn", "use_gpudnn", "use_mkldnn", "use_onednn", "force_cpu"),
    *("exhaustive_search", "workspace_size_MB", "use_addto", "is_test"),
}
# These fuse or quantise, so only the value that turns each off is accepted.
_OFF: dict[str, Any] = {
    **dict.fromkeys(["use_quantizer", "force_fp32_output", "fuse_residual_connection"], False),
    **dict.fromkeys(["fuse_relu", "fuse_with_relu"], False),
    **dict.fromkeys(["fuse_alpha", "fuse_beta"], 0),
    **dict.fromkeys(["Scale_x", "Scale_y", "Scale_in", "Scale_out", "head_number"], 1),
    "fuse_activation": "",
}
# These say in which dtype oneDNN computes.
DATA_TYPES = ("mkldnn_data_type", "onednn_data_type")


def is_idle(name: str, value: Any, input_dtypes: Collection[str]) -> bool:
    """Whether this attribute, at this value, leaves every result as it is."""
    if name in DATA_TYPES:
        return isinstance(value, str) and value in ("", "float32", *input_dtypes)
    return name in _WITHOUT_EFFECT or (name in _OFF and np.array_equal(value, _OFF[name]))
