"""OpInfo samples as opwire jobs, each with PyTorch's answers."""

import functools

import torch
from torch.utils._pytree import tree_leaves, tree_map

import opwire as ow
from opwire_judge.catalogue import lookup
from tests.peers.opinfo_calls import CALLS, PROMOTES, STAND_INS
from tests.peers.tally import Unmapped, require, without
from tests.peers.torch_ops import to_numpy

DTYPES = {getattr(torch, name): name for name in ow.place("cpu").supported_dtypes("cast")}


def takes(op, dtype):
    return DTYPES[dtype] in ow.place("cpu").supported_dtypes(op)


class Sample:
    """One call. Making it raises `Unmapped` where opwire has no such call."""

    def __init__(self, info, sample):
        self.info, self.grad_output = info, None
        self.arguments = tree_map(_leaf, ((sample.input, *sample.args), sample.kwargs))
        without(out="out" in sample.kwargs)
        self.op, self.inputs, self.attrs = self._translate(self.arguments)

    def _translate(self, arguments):
        return CALLS[self.info.full_name](*arguments[0], **arguments[1])

    @property
    def data(self):
        """The inputs that share the op's dtype: all but conditions and indices."""
        return [x for x in self.inputs[lookup(self.op).data] if x is not None]

    @property
    def dtype(self):
        return next((x.dtype for x in self.data if torch.is_tensor(x)), None)

    @property
    def size(self):
        return max(x.numel() for x in self.data if torch.is_tensor(x))

    def require_one_dtype(self):
        require(self.dtype is not None, "Python scalars alone, which PyTorch makes float32")
        for x in self.data:
            if torch.is_tensor(x):
                require(x.dtype == self.dtype, PROMOTES)
            else:
                require(
                    torch.result_type(torch.empty(1, dtype=self.dtype), x) == self.dtype, PROMOTES
                )
        require(takes(self.op, self.dtype), "a dtype that opwire's op does not take")

    @property
    def gains_an_axis(self):
        """NumPy's `cumsum` and `take` read a 0-d tensor as a vector of one element."""
        return self.op in ("cumsum", "take") and self.inputs[0].ndim == 0

    @property
    def has_stray_empty_vector(self):
        """PyTorch's `cat` skips tensors of shape (0,) among others of any rank; NumPy refuses."""
        return self.op == "concat" and len({x.ndim for x in self.inputs}) > 1

    @functools.cached_property
    def answers(self):
        """PyTorch's output, then its gradient (or None) for each input if it has gradients."""
        return self._evaluate(self.arguments)

    @functools.cached_property
    def wide_answers(self):
        """The same from PyTorch in float64, with scalars rounded first as opwire rounds them."""

        def widen(x):
            if torch.is_tensor(x) and x.is_floating_point():
                return _leaf(x.double())
            if isinstance(x, float) and any(x is each for each in self.inputs):
                return torch.tensor(x, dtype=self.dtype).item()
            return torch.float64 if x is self.dtype else x

        return self._evaluate(tree_map(widen, self.arguments))

    def _evaluate(self, arguments):
        inputs = self._translate(arguments).inputs
        # PyTorch's kernel takes batch_norm's statistics for constants.
        constant = inputs[1:3] if self.op == "batch_norm" else ()
        wanted = [
            x.requires_grad_()
            for x in inputs
            if torch.is_tensor(x)
            and x.is_floating_point()
            and self.info.supports_autograd
            and not any(x is each for each in constant)
        ]
        output = STAND_INS.get(self.info.full_name, self.info)(*arguments[0], **arguments[1])
        output = output.reshape(1) if self.gains_an_axis else output
        if not output.requires_grad:
            return [output]
        if self.grad_output is None:
            self.grad_output = torch.randn(output.shape).to(output.dtype)
        found = torch.autograd.grad(
            output, wanted, self.grad_output.to(output.dtype), materialize_grads=True
        )
        gradients = {id(x): gradient for x, gradient in zip(wanted, found, strict=True)}
        return [output.detach(), *(gradients.get(id(x)) for x in inputs)]

    def submit(self, batch, gradients=False):
        """opwire is handed PyTorch's own tensors, whatever their strides."""
        inputs, named = lookup(self.op).arguments(self.inputs)
        if gradients:
            return batch.vjp(self.op, *inputs, grad_output=self.grad_output, **named, **self.attrs)
        return batch.call(self.op, *inputs, **named, **self.attrs)

    def arrays(self):
        tensors = (
            torch.tensor(x, dtype=self.dtype) if isinstance(x, int | float) else x
            for x in self.inputs
        )
        return [None if x is None else to_numpy(x) for x in tensors]

    def __str__(self):
        def show(x):
            return f"{x.dtype}{list(x.shape)}" if torch.is_tensor(x) else repr(x)

        return f"{self.op}({', '.join(map(show, tree_leaves(self.inputs)))}; {self.attrs})"


def _leaf(x):
    """A tensor of its own for autograd, even where a sample passes the same one twice."""
    if isinstance(x, complex) or (torch.is_tensor(x) and x.dtype not in DTYPES):
        raise Unmapped("a dtype that opwire lacks")
    return x.detach() if torch.is_tensor(x) else x
