"""The errors that a sound kernel may make in each kind of op, as noise on a float64 replay."""

import math
import random
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ..allowances import FAST_MATH, FAST_MATH_ERRORS, FLUSH_SUBNORMALS, TF32, TF32_GAP
from . import op_kinds
from .graph import Graph, GraphStep, mapped, tensors_in
from .roundings import Roundings, is_inexact, unit

Evaluate: TypeAlias = Callable[[Sequence[Any]], Any]
"""Runs the step's op on other arguments."""

_OFFSETS = 1 << 16
_KEPT_FACTORS = 1 << 22
"""Each rounding needs factors near 1, and so many of those are kept for the next one."""
_FUNCTION_ROUNDINGS = 3
_FLOAT32_NORMAL = torch.finfo(torch.float32).tiny
_TENSOR_CORE_TERMS = 16
"""Tensor cores cut their accumulator after each group of this many terms."""
_LONGEST_RUN = 1024
"""No sound reduction adds more terms than this to one accumulator without a tree above it."""


class Noise:
    """Evaluates a graph's steps with errors of `gain` times the size that rounding gives."""

    def __init__(
        self,
        graph: Graph,
        roundings: Roundings,
        allow: Collection[str],
        seed: int,
        device: torch.device,
    ) -> None:
        self.gain = 1.0
        self._graph, self._roundings, self._allow = graph, roundings, allow
        self._offsets = random.Random(seed)
        # Drawing costs more than most ops do, so each use takes a stretch of one draw.
        used = [n for step in graph.steps if not step.op.is_view for n in step.reads + step.results]
        most = max(
            (graph.forms[n].size * (1 + graph.forms[n].dtype.is_complex) for n in used), default=0
        )
        self._pool = torch.empty(most + _OFFSETS, dtype=torch.float64, device=device)
        self._pool.uniform_(-1, 1, generator=torch.Generator(device).manual_seed(seed))
        self._factor_pools: dict[float, Tensor] = {}
        self._underflows: dict[int, bool] = {}
        """By value, whether the first replay found an element that underflow could move."""
        self._logit_sizes: dict[tuple[int, ...], Tensor] = {}

    def evaluate(self, step: GraphStep, call: Evaluate, args: Sequence[Any]) -> Any:
        rounded = [number for number in step.results if number in self._roundings.rounds_to]
        if not rounded:
            return self._chosen(step, call, args) if step.name in ("topk", "sort") else call(args)
        nominal = self._graph.forms[rounded[0]].dtype
        # Half types are computed in float32, and rounded afterwards.
        self._unit = min(unit(nominal), unit(torch.float32))
        at, half = self._roundings.saved_factors.get(rounded[0]), self._roundings.half
        if at is not None and half:
            args = [*args[:at], self._scaled(args[at], unit(half)), *args[at + 1 :]]
        result = self._rule(step.name)(step, call, args)
        for number, y in zip(step.results, tensors_in(result), strict=True):
            if number in rounded:
                is_function = step.name in op_kinds.FUNCTIONS
                self._round(y, number, self._roundings.rounds_to[number], is_function)
        return result

    def flushed(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """An input, whose subnormal elements may count as zero if that is allowed."""
        if FLUSH_SUBNORMALS not in self._allow or not dtype.is_floating_point:
            return x
        lost = torch.where(x.abs() < torch.finfo(dtype).tiny, x, 0)
        return x.copy_(x + lost * self._like(x) * self.gain) if lost.any() else x

    def _rule(self, name: str) -> Callable[[GraphStep, Evaluate, Sequence[Any]], Any]:
        for names, rule in (
            (op_kinds.ADDITIONS, self._addition),
            (op_kinds.FUNCTIONS, self._function),
            (op_kinds.PRODUCTS, self._product),
            (op_kinds.SUMS | op_kinds.SCATTERS, self._sum),
            (op_kinds.RESAMPLINGS, self._resampling),
            (op_kinds.CHAINS, self._chain),
            (("_softmax", "_log_softmax"), self._softmax),
            (("_softmax_backward_data",), self._softmax_gradient),
            (op_kinds.KNOWN, lambda step, call, args: call(args)),
        ):
            if name in names:
                return rule
        return self._unknown

    def _like(self, x: Tensor) -> Tensor:
        """Numbers from -1 to 1, in the shape of `x`."""
        if x.is_complex():
            return torch.view_as_complex(self._stretch(self._pool, (*x.shape, 2)))
        return self._stretch(self._pool, x.shape)

    def _stretch(self, pool: Tensor, shape: Sequence[int]) -> Tensor:
        start = int(self._offsets.random() * (_OFFSETS // 2)) * 2
        return pool[start : start + math.prod(shape)].view(shape)

    def _scaled(self, x: Tensor, relative: float) -> Tensor:
        return x * self._factors(x, relative)

    def _factors(self, x: Tensor, relative: float) -> Tensor:
        size, pools = relative * self.gain, self._factor_pools
        if size not in pools and (len(pools) + 1) * len(self._pool) <= _KEPT_FACTORS:
            pools[size] = self._pool * size + 1
        if size in pools and not x.is_complex():
            return self._stretch(pools[size], x.shape)
        return torch.add(self._pool.new_ones(()), self._like(x), alpha=size)

    def _shift(self, y: Tensor, size: Tensor, relative: float) -> Tensor:
        """Adds noise of `size` times `relative` to `y`, in place. An infinite size adds none."""
        return y.addcmul_(size.nan_to_num(0, 0, 0), self._like(y), value=relative * self.gain)

    def _round(self, y: Tensor, key: int, dtype: torch.dtype, is_function: bool = False) -> Tensor:
        relative = max(unit(dtype), self._unit * _FUNCTION_ROUNDINGS * is_function)
        least = torch.finfo(dtype).tiny
        # Whatever the dtype keeps, an intermediate below float32's normal range may be lost.
        if FLUSH_SUBNORMALS not in self._allow and least != _FLOAT32_NORMAL:
            least *= unit(dtype)
        y.mul_(self._factors(y, relative))
        if key not in self._underflows:
            self._underflows[key] = bool(y.numel()) and not y.abs().amin() > 4 * least / relative
        if self._underflows[key]:
            # Equal values underflow alike, so a part of this error does not average out in a sum.
            lean = self._like(y) + self._offsets.uniform(-1, 1)
            y.addcmul_(y.sgn(), lean, value=least * self.gain)
        return y

    def _addition(self, step: GraphStep, call: Evaluate, args: Sequence[Any]) -> Any:
        """Another formula holds these operands with other roundings, which a cancellation shows."""
        sizes = [x.numel() if _is_inexact_tensor(x) else -1 for x in args]
        at = sizes.index(max(sizes))
        if sizes[at] < 0:
            return call(args)
        return call([*args[:at], self._scaled(args[at], self._unit), *args[at + 1 :]])

    def _function(self, step: GraphStep, call: Evaluate, args: Sequence[Any]) -> Any:
        fast = FAST_MATH in self._allow and FAST_MATH_ERRORS.get(step.name)
        if (step.name in op_kinds.EXPONENTIALS or fast) and _is_inexact_tensor(args[0]):
            args = [self._scaled(args[0], 2 * self._unit), *args[1:]]
        y = call(args)
        relative, absolute = fast or (0.0, 0.0)
        if step.name in op_kinds.CANCELLING:
            absolute += 2 * self._unit
        if relative or absolute:
            self._shift(y, y.abs() * relative + absolute, 1)
        return y

    def _product(self, step: GraphStep, call: Evaluate, args: Sequence[Any]) -> Any:
        half, operands = self._roundings.half, list(args)
        cut = TF32 in self._allow and self._unit == unit(torch.float32)
        for at, x in enumerate(args[:2] if step.name == "convolution" else args[:3]):
            if not _is_inexact_tensor(x):
                continue
            if half and step.args[at].number not in self._roundings.fits_half:
                operands[at] = self._round(x.clone(), ~step.args[at].number, half)
            elif cut and not half:
                operands[at] = self._scaled(x, TF32_GAP / 2)
        result = call(operands)
        work = multiplications(step, self._graph)
        for y, total in zip(tensors_in(result), _on_sizes(call, args), strict=True):
            terms = work / max(y.numel(), 1)
            cuts = terms / _TENSOR_CORE_TERMS if half or cut else 0
            self._accumulate(y, total, terms, min(terms, _LONGEST_RUN) / 4 + cuts)
            if cut and not half:  # On average each operand is cut by half a step, towards zero.
                y.mul_(self._factors(y, TF32_GAP))
        return result

    def _sum(self, step: GraphStep, call: Evaluate, args: Sequence[Any]) -> Any:
        y, (total,) = call(args), _on_sizes(call, args)
        if step.name in op_kinds.SCATTERS:
            terms = call(mapped(lambda x: x.sgn().abs() if _is_inexact_tensor(x) else x, args))
            return self._accumulate(y, total, terms.abs(), terms.abs() / 4)
        length = _length(step, args[0], y)
        return self._accumulate(y, total, length, min(length, _LONGEST_RUN) / 4)

    def _accumulate(self, y: Tensor, total: Tensor, terms: Any, run: Any) -> Tensor:
        """Adds the error of a sum of `terms`, whose sizes add up to `total`.

        Roundings of the partial sums mostly cancel. Those of a `run` of like terms do not.
        """
        size = y.abs()
        alike = (size / total).square_()
        return self._shift(y, alike.mul_(run).add_(terms**0.5).mul_(size).add_(total), self._unit)

    def _resampling(self, step: GraphStep, call: Evaluate, args: Sequence[Any]) -> Any:
        """A position's rounding grows with it, and moves a share of an element to a neighbour."""
        y, (total,) = call(args), _on_sizes(call, args)
        side = max(*y.shape[2:], *args[0].shape[2:])
        return self._shift(y, total + total.mean(), side * self._unit)

    def _chain(self, step: GraphStep, call: Evaluate, args: Sequence[Any]) -> Any:
        y = call([self._scaled(args[0], self._unit), *args[1:]])
        return y.mul_(self._factors(y, self._unit * math.sqrt(_length(step, args[0], y))))

    def _softmax(self, step: GraphStep, call: Evaluate, args: Sequence[Any]) -> Any:
        """Kernels subtract a rounded maximum, or a rounded logarithm of the whole sum."""
        y, x, axis = call(args), args[0].nan_to_num(0, 0, 0).abs_(), args[1]
        is_log = step.name == "_log_softmax"
        largest = (x * (y.exp() if is_log else y)).sum(axis, keepdim=True)
        self._logit_sizes[tuple(y.shape)] = largest
        of_row = self._like(largest) * (largest + math.sqrt(x.numel() / max(largest.numel(), 1)))
        error = x.add_(largest + _FUNCTION_ROUNDINGS).mul_(self._like(y)).add_(of_row)
        error.mul_(self._unit * self.gain)
        return y.add_(error) if is_log else y.mul_(error.add_(1))

    def _softmax_gradient(self, step: GraphStep, call: Evaluate, args: Sequence[Any]) -> Any:
        """Flash attention works out the weights again, and a row's sum from its rounded output."""
        y, (upstream, weights, axis) = call(args), args[:3]
        row_sum = (weights * upstream).sum(axis, keepdim=True)
        power = upstream.square().mean(axis, keepdim=True) * weights.square().sum(
            axis, keepdim=True
        )
        size = power.sqrt_() + row_sum.abs() + row_sum.square().nanmean().sqrt()
        relative = 4 * self._unit + (unit(half) if (half := self._roundings.half) else 0)
        y.addcmul_(weights, size * self._like(size), value=relative * self.gain)
        logits = self._logit_sizes.get(tuple(y.shape), size.new_zeros(()))
        again = 4 + (logits if logits.shape == size.shape else 0)
        return self._shift(y, y.abs() * again + weights * upstream.abs(), self._unit)

    def _unknown(self, step: GraphStep, call: Evaluate, args: Sequence[Any]) -> Any:
        """With no rule, an op is taken for a short sum of library functions of its operands."""
        few = 4 * _FUNCTION_ROUNDINGS * self._unit
        if not step.op._schema.is_mutable:
            args = mapped(lambda x: self._scaled(x, few) if _is_inexact_tensor(x) else x, args)
        result = call(args)
        for y in filter(_is_inexact_tensor, tensors_in(result)):
            size = y.abs().nan_to_num_(0, 0, 0)
            self._shift(y, size + size.square().mean().sqrt(), few)
        return result

    def _chosen(self, step: GraphStep, call: Evaluate, args: Sequence[Any]) -> Any:
        """Where PyTorch leaves the order of equal elements open, it is drawn at random."""
        x = args[0]
        if step.kwargs.get("stable") or not x.ndim:
            return call(args)
        axis = chosen_axis(step)
        order = self._pool[self._offsets.randrange(_OFFSETS) :][: x.shape[axis]].argsort()
        values, positions = call([x.index_select(axis, order), *args[1:]])
        return values, order[positions]


def chosen_axis(step: GraphStep) -> int:
    """The axis of a `topk` or a `sort`."""
    later = step.args[2 if step.name == "topk" else 1 :]
    return int(later[0] if later else step.kwargs.get("dim", -1))


def multiplications(step: GraphStep, graph: Graph) -> float:
    """How many a product makes."""
    forms = [graph.forms[number] for number in step.reads]
    if step.name in ("mm", "bmm"):
        return float(forms[0].size * forms[1].shape[-1])
    is_forward = step.name == "convolution"
    weight = forms[1 if is_forward else 2]
    images = (forms[0], graph.forms[step.results[0]]) if is_forward else (forms[1], forms[0])
    transposed = step.args[6 if is_forward else 7]
    return images[not transposed].size * weight.size / max(weight.shape[0], 1)


def _is_inexact_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and is_inexact(value.dtype)


def _on_sizes(call: Evaluate, args: Sequence[Any]) -> list[Tensor]:
    """The op's results on the magnitudes of its operands."""
    sizes = mapped(lambda x: x.abs().to(x.dtype) if _is_inexact_tensor(x) else x, args)
    return [
        total.abs() if total.is_complex() else total.abs_() for total in tensors_in(call(sizes))
    ]


def _length(step: GraphStep, x: Tensor, y: Tensor) -> float:
    """How many elements go into one result, at most."""
    if step.name.startswith("cum") and x.ndim:
        return float(x.shape[step.args[1]])
    return max(x.numel() / max(y.numel(), 1), 2)
