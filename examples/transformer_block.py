"""A transformer block as one program, whose output and gradients match PyTorch's own layer.

It runs on the server at OPWIRE_URL, or here. Without PyTorch, opwire's references judge it.
"""

import importlib.util
import os

import numpy as np

import opwire as ow

BATCH, LENGTH, WIDTH, HEADS, HIDDEN = 2, 16, 32, 4, 128

# Each weight's name in torch.nn.TransformerEncoderLayer, and its shape.
WEIGHTS = {
    "norm1.weight": (WIDTH,),
    "norm1.bias": (WIDTH,),
    "self_attn.in_proj_weight": (3 * WIDTH, WIDTH),
    "self_attn.in_proj_bias": (3 * WIDTH,),
    "self_attn.out_proj.weight": (WIDTH, WIDTH),
    "self_attn.out_proj.bias": (WIDTH,),
    "norm2.weight": (WIDTH,),
    "norm2.bias": (WIDTH,),
    "linear1.weight": (HIDDEN, WIDTH),
    "linear1.bias": (HIDDEN,),
    "linear2.weight": (WIDTH, HIDDEN),
    "linear2.bias": (WIDTH,),
}


def block(x, **weights):
    """Causal self-attention, then a two-layer perceptron, each after a norm and with a residual."""

    def norm(x, prefix):
        return ow.layer_norm(x, weights[f"{prefix}weight"], weights[f"{prefix}bias"])

    def linear(x, prefix):
        return x @ weights[f"{prefix}weight"].T + weights[f"{prefix}bias"]

    packed = linear(norm(x, "norm1."), "self_attn.in_proj_")
    q, k, v = ow.transpose(ow.reshape(packed, (BATCH, LENGTH, 3, HEADS, -1)), (2, 0, 3, 1, 4))
    heads = ow.attention(q, k, v, causal=True)
    x = x + linear(ow.reshape(ow.transpose(heads, (0, 2, 1, 3)), x.shape), "self_attn.out_proj.")
    return x + linear(ow.gelu(linear(norm(x, "norm2."), "linear1.")), "linear2.")


def pytorch_answers(feed, grad_output):
    """The output and every gradient, by name. In float64, so that any error is opwire's."""
    import torch

    layer = torch.nn.TransformerEncoderLayer(
        WIDTH, HEADS, HIDDEN, dropout=0, activation="gelu", batch_first=True, norm_first=True
    ).double()
    layer.load_state_dict({name: torch.tensor(feed[name]) for name in WEIGHTS})
    x = torch.tensor(feed["x"], dtype=torch.float64, requires_grad=True)
    y = layer(x, src_mask=torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1))
    y.backward(torch.tensor(grad_output, dtype=torch.float64))
    gradients = {name: each.grad.numpy() for name, each in [("x", x), *layer.named_parameters()]}
    return {"out": y.detach().numpy(), **gradients}


def main(place):
    print(f"device: {place.device}")
    rng = np.random.default_rng(0)
    feed = {"x": rng.standard_normal((BATCH, LENGTH, WIDTH), np.float32)}
    for name, shape in WEIGHTS.items():
        feed[name] = rng.standard_normal(shape, np.float32) / shape[-1] ** 0.5
    feed["norm1.weight"] += 1
    feed["norm2.weight"] += 1
    grad_output = rng.standard_normal(feed["x"].shape, np.float32)

    program = ow.trace(block, **{name: ow.Spec(x.shape, x.dtype) for name, x in feed.items()})
    result = place.run(program, feed, grad_outputs={"out": grad_output})
    print(f"forward and backward in {result.kernels} kernels")

    if importlib.util.find_spec("torch") is None:
        print("PyTorch is not installed, so the program is validated against opwire's references")
        print(ow.assert_valid(program, place=place, feeds=feed))
        return
    found = result.outputs | result.grads
    for name, answer in pytorch_answers(feed, grad_output).items():
        np.testing.assert_allclose(found[name], answer, rtol=1e-4, atol=1e-4, err_msg=name)
        what = "output" if name == "out" else f"gradient of {name}"
        print(f"{what:40} within {np.abs(found[name] - answer).max():.1e} of PyTorch's")


if __name__ == "__main__":
    main(ow.connect() if os.environ.get("OPWIRE_URL") else ow.place())
