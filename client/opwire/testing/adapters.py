"""Turns a function of another framework into a candidate: NumPy arrays in and out, with a vjp."""

import contextlib
import importlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from opwire_judge.catalogue import Upstream, map_tensors, per_result
from opwire_judge.verdicts import NoGradient
from opwire_kernels.dtypes import ALL_FLOATS, BFLOAT16, FLOAT8S, Array
from opwire_kernels.errors import InvalidArgument, brief, suggestion
from opwire_kernels.frameworks import to_numpy

Function = Callable[..., Any]


class _Framework(ABC):
    """What differs between frameworks. `module` is the framework's top-level module."""

    missing_kernel: str | None = None
    """Matches the message of the error that stands for "no kernel for this dtype"."""

    def __init__(self, module: Any) -> None:
        self.module = module

    @abstractmethod
    def tensor(self, array: Array) -> Any: ...

    def array(self, tensor: Any) -> Array:
        return np.array(to_numpy(tensor))

    @abstractmethod
    def gradients(self, function: Function, tensors: list[Any], upstream: Any) -> Sequence[Any]:
        """One gradient of `function(*tensors)` per tensor; None for one that plays no part.

        `function` gives a tuple of floats, and `upstream` is a tuple with the gradient of each.
        """


class _Torch(_Framework):
    missing_kernel = "not implemented"

    def tensor(self, array: Array) -> Any:
        # Sharing memory lets the function meet the real strides, and shows a changed input.
        if not array.flags.writeable or min(array.strides, default=0) < 0:
            array = array.copy()
        if array.dtype == BFLOAT16 or array.dtype in FLOAT8S:
            bits = self.module.from_numpy(array.view(f"i{array.itemsize}"))
            return bits.view(getattr(self.module, array.dtype.name))
        return self.module.from_numpy(array)

    def array(self, tensor: Any) -> Array:
        # It is not copied, so that a buffer that the function returns twice shows.
        return to_numpy(tensor.cpu())

    def gradients(self, function: Function, tensors: list[Any], upstream: Any) -> Sequence[Any]:
        try:
            with self.module.enable_grad():
                outputs = function(*(tensor.requires_grad_() for tensor in tensors))
        except (RuntimeError, BufferError) as error:
            # NumPy and DLPack refuse such tensors, so a kernel that uses either is forward-only.
            if re.search("requires? grad", str(error)):
                return [None] * len(tensors)
            raise
        live = [
            (y, g.to(y.device)) for y, g in zip(outputs, upstream, strict=True) if y.requires_grad
        ]
        if not live:
            return [None] * len(tensors)
        outputs, upstream = zip(*live, strict=True)
        return list(self.module.autograd.grad(outputs, tensors, upstream, allow_unused=True))


class _Jax(_Framework):
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        # Otherwise JAX narrows float64 and int64 without a word.
        module.config.update("jax_enable_x64", True)

    def tensor(self, array: Array) -> Any:
        return self.module.numpy.array(array)

    def gradients(self, function: Function, tensors: list[Any], upstream: Any) -> Sequence[Any]:
        _, pull_back = self.module.vjp(function, *tensors)
        return list(pull_back(upstream))


class _Paddle(_Framework):
    missing_kernel = r"kernel.* is not registered|\(Unimplemented\)"

    def tensor(self, array: Array) -> Any:
        # Paddle reads and writes bfloat16 as uint16.
        dense = array.copy()
        return self.module.to_tensor(dense.view(np.uint16) if array.dtype == BFLOAT16 else dense)

    def gradients(self, function: Function, tensors: list[Any], upstream: Any) -> Sequence[Any]:
        for tensor in tensors:
            tensor.stop_gradient = False
        with self.module.enable_grad():
            outputs = function(*tensors)
        live = [(y, g) for y, g in zip(outputs, upstream, strict=True) if not y.stop_gradient]
        if not live:
            return [None] * len(tensors)
        outputs, upstream = zip(*live, strict=True)
        return list(self.module.grad(outputs, tensors, upstream, allow_unused=True))


class _MindSpore(_Framework):
    missing_kernel = r"[Uu]nsupported|not support|unregistered"

    def tensor(self, array: Array) -> Any:
        if array.dtype == BFLOAT16:
            return self.module.Tensor(array.astype(np.float32, order="C"), self.module.bfloat16)
        return self.module.Tensor(array.copy())

    def gradients(self, function: Function, tensors: list[Any], upstream: Any) -> Sequence[Any]:
        differentiate = self.module.ops.GradOperation(get_all=True, sens_param=True)
        return list(differentiate(function)(*tensors, upstream))


_FRAMEWORKS: dict[str, Callable[[Any], _Framework]] = {
    "torch": _Torch,
    "jax": _Jax,
    "paddle": _Paddle,
    "mindspore": _MindSpore,
}


class Adapted:
    """A framework's function on NumPy arrays. Made by `adapt`."""

    def __init__(self, function: Function, framework: _Framework) -> None:
        self.__wrapped__ = function
        self._framework = framework

    def __call__(self, *inputs: Any, **attrs: Any) -> Any:
        with self._missing_kernels_as_unsupported():
            tensors = map(self._framework.tensor, _arrays([*inputs, *_by_name(attrs).values()]))
            return map_tensors(self._framework.array, self._results(inputs, tensors, attrs))

    def vjp(self, grad_output: Upstream, /, *inputs: Any, **attrs: Any) -> tuple[Array | None, ...]:
        """One gradient per input, by the framework's autodiff; None where it is not a float.

        It raises `NotImplementedError` if no input has one, as for a forward-only kernel.
        """
        every = [*inputs, *_by_name(attrs).values()]
        arrays = list(_arrays(every))
        floats = [index for index, array in enumerate(arrays) if array.dtype in ALL_FLOATS]
        seeds = {at: g for at, g in enumerate(per_result(grad_output)) if g is not None}
        with self._missing_kernels_as_unsupported():
            tensors = dict(enumerate(map(self._framework.tensor, arrays)))

            def of_floats(*varied: Any) -> Any:
                merged = tensors | dict(zip(floats, varied, strict=True))
                results = per_result(self._results(inputs, iter(merged.values()), attrs))
                return tuple(results[at] for at in seeds)

            upstream = tuple(self._framework.tensor(np.asarray(g)) for g in seeds.values())
            found = self._framework.gradients(of_floats, [tensors[i] for i in floats], upstream)
            if floats and all(grad is None for grad in found):
                raise NoGradient("the candidate's results have no gradients")
            grads = {
                index: np.zeros_like(arrays[index]) if grad is None else self._framework.array(grad)
                for index, grad in zip(floats, found, strict=True)
            }
        per_array = map(grads.get, range(len(arrays)))
        return tuple(next(per_array) if _is_array(item) else None for item in _flat(every))

    def _results(self, inputs: Sequence[Any], tensors: Iterator[Any], attrs: Any) -> Any:
        """Calls the function on `tensors`. Several results come back as a plain tuple."""
        positional = _refill(inputs, tensors)
        named = dict(zip(_by_name(attrs), tensors, strict=True))
        returned = self.__wrapped__(*positional, **attrs | named)
        return tuple(returned) if isinstance(returned, tuple | list) else returned

    @contextlib.contextmanager
    def _missing_kernels_as_unsupported(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, TypeError) as error:
            pattern = self._framework.missing_kernel
            if pattern and re.search(pattern, str(error)):
                raise NotImplementedError(str(error)) from error
            raise


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def _by_name(keywords: dict[str, Any]) -> dict[str, Array]:
    """The tensors among a call's keywords, such as attention's mask."""
    return {name: each for name, each in keywords.items() if isinstance(each, np.ndarray)}


def _flat(inputs: Sequence[Any]) -> Iterator[Any]:
    """The arguments, with a list of tensors (as `concat` takes) opened."""
    for value in inputs:
        yield from value if isinstance(value, list) else [value]


def _arrays(inputs: Sequence[Any]) -> Iterator[Array]:
    return map(np.asarray, filter(_is_array, _flat(inputs)))


def _refill(inputs: Sequence[Any], tensors: Iterator[Any]) -> list[Any]:
    """`inputs`, with the next of `tensors` in place of each array."""

    def replaced(value: Any) -> Any:
        if isinstance(value, list):
            return [replaced(item) for item in value]
        return next(tensors) if _is_array(value) else value

    return [replaced(value) for value in inputs]


def adapt(function: Function, framework: Literal["torch", "jax", "paddle", "mindspore"]) -> Adapted:
    """Wraps a framework's `function` as a candidate for `validate`, gradients included.

    Tensors are converted in both directions. Attributes pass through under opwire's names.
    A kernel that the framework lacks counts as unsupported. JAX's 64-bit mode is turned on.

    Args:
        function: Takes the framework's tensors, and gives one or a tuple of them.
        framework: "torch", "jax", "paddle" or "mindspore". It must be installed.

    Example:
        >>> import torch  # doctest: +SKIP
        >>> tanh = ow.adapt(torch.tanh, "torch")  # doctest: +SKIP
        >>> ow.validate("tanh", candidate=tanh, dtypes=["float32"], seed=1).ok  # doctest: +SKIP
        True
        >>> ow.adapt(np.tanh, "numpy")
        Traceback (most recent call last):
        ...
        opwire_kernels.errors.InvalidArgument: adapt: expected a framework among torch, jax, ...
    """
    if framework not in _FRAMEWORKS:
        hint = suggestion(str(framework), _FRAMEWORKS)
        raise InvalidArgument(
            f"adapt: expected a framework among {', '.join(_FRAMEWORKS)}, "
            f"got {brief(framework)}{hint}"
        )
    if not callable(function):
        raise InvalidArgument(f"adapt: expected a function, got {brief(function)}")
    return Adapted(function, _FRAMEWORKS[framework](importlib.import_module(framework)))
