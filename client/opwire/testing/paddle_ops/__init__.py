"""The table of Paddle's ops. Each is a function, in Paddle's words, that calls opwire's ops."""

from . import activations, elementwise, images, indexing, layers, pools, reductions, shapes
from .table import PADDLE_OPS, PaddleOp

__all__ = [
    "PADDLE_OPS",
    "PaddleOp",
    "activations",
    "elementwise",
    "images",
    "indexing",
    "layers",
    "pools",
    "reductions",
    "shapes",
]
