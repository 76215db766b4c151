"""A fused Triton kernel with its backward pass, judged against the PyTorch function it replaces.

With no GPU it runs in Triton's interpreter. It needs opwire's extra `torch`.
"""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import opwire as ow

BLOCK = 1024


def swiglu(gate, up):
    return F.silu(gate) * up


@triton.jit
def forward_kernel(gate_pointer, up_pointer, out_pointer, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    gate = tl.load(gate_pointer + at, inside).to(tl.float32)
    up = tl.load(up_pointer + at, inside).to(tl.float32)
    tl.store(out_pointer + at, gate * tl.sigmoid(gate) * up, inside)


@triton.jit
def backward_kernel(dy_pointer, gate_pointer, up_pointer, d_gate, d_up, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    dy = tl.load(dy_pointer + at, inside).to(tl.float32)
    gate = tl.load(gate_pointer + at, inside).to(tl.float32)
    up = tl.load(up_pointer + at, inside).to(tl.float32)
    sigmoid = tl.sigmoid(gate)
    tl.store(d_gate + at, dy * up * sigmoid * (1 + gate * (1 - sigmoid)), inside)
    tl.store(d_up + at, dy * gate * sigmoid, inside)


def launch(kernel, *tensors):
    count = tensors[0].numel()
    kernel[(triton.cdiv(count, BLOCK),)](*tensors, count, BLOCK=BLOCK)


class FusedSwiglu(torch.autograd.Function):
    @staticmethod
    def forward(context, gate, up):
        gate, up = gate.contiguous(), up.contiguous()
        context.save_for_backward(gate, up)
        out = torch.empty_like(gate)
        launch(forward_kernel, gate, up, out)
        return out

    @staticmethod
    def backward(context, dy):
        gate, up = context.saved_tensors
        d_gate, d_up = torch.empty_like(gate), torch.empty_like(up)
        launch(backward_kernel, dy.contiguous(), gate, up, d_gate, d_up)
        return d_gate, d_up


def make(dtype, tokens, width):
    return torch.randn(tokens, width, dtype=dtype), torch.randn(tokens, width, dtype=dtype)


if __name__ == "__main__":
    sizes = {"tokens": [3], "width": [64, 1000]}
    print(ow.assert_valid(swiglu, candidate=FusedSwiglu, inputs=make, dims=sizes, seed=1))
