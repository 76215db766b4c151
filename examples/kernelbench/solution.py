"""A solution to problem.py: the bias, the temperature and the softmax in one Triton kernel."""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def softmax_kernel(products, bias, out, width, scale, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * width + column, column < width
    logits = tl.load(products + at, inside).to(tl.float32) + tl.load(bias + column, inside)
    logits = tl.where(inside, logits * scale, -float("inf"))
    weights = tl.exp(logits - tl.max(logits))
    tl.store(out + at, weights / tl.sum(weights), inside)


class ModelNew(nn.Module):
    def __init__(self, features, classes, temperature):
        super().__init__()
        self.linear, self.scale = nn.Linear(features, classes), 1 / temperature

    def forward(self, x):
        products = x @ self.linear.weight.T
        out, (rows, width) = torch.empty_like(products), products.shape
        block = triton.next_power_of_2(width)
        softmax_kernel[(rows,)](products, self.linear.bias, out, width, self.scale, BLOCK=block)
        return out
