"""Lets host code that insists on a GPU run on the CPU.

Only a module that imports Triton gets other answers, and the functions that it calls. PyTorch
itself, the judge and all other code see the CPU as it is.
"""

import contextlib
import dis
import functools
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, ModuleType, SimpleNamespace
from typing import Any

import torch
from triton.runtime.jit import KernelInterface

from . import card
from .changes import Change

_FRAMEWORKS = ("torch", "triton", "opwire", "opwire_judge", "opwire_kernels")
_MAKERS = """
    empty zeros ones full empty_like zeros_like ones_like full_like empty_strided tensor as_tensor
    arange linspace eye rand randn randint randperm rand_like randn_like
"""
_PROPERTIES = SimpleNamespace(
    name="sm_90 in Triton's interpreter",
    major=9,
    minor=0,
    multi_processor_count=card.PROCESSORS,
    warp_size=card.WARP,
    regs_per_multiprocessor=card.REGISTERS,
    max_threads_per_block=card.THREADS,
    max_threads_per_multi_processor=2048,
    shared_memory_per_block=48 << 10,
    shared_memory_per_block_optin=card.SHARED_BYTES,
    shared_memory_per_multiprocessor=228 << 10,
    L2_cache_size=50 << 20,
    total_memory=80 << 30,
)
_ANSWERS = {
    "is_available": True,
    "is_bf16_supported": True,
    "is_current_stream_capturing": False,
    "device_count": 1,
    "current_device": 0,
    "set_device": None,
    "synchronize": None,
    "device": contextlib.nullcontext(),
    "device_of": contextlib.nullcontext(),
    "get_device_capability": (_PROPERTIES.major, _PROPERTIES.minor),
    "get_device_name": _PROPERTIES.name,
}


class _Properties:
    def __getattr__(self, name: str) -> Any:
        if name not in vars(_PROPERTIES):
            raise card.NoCard(f"with no GPU, a device has no property {name}; use a GPU")
        return getattr(_PROPERTIES, name)


def mends() -> Iterator[Change]:
    makers = {name: _on_the_cpu(getattr(torch, name)) for name in _MAKERS.split()}
    answers = _ANSWERS | {"get_device_properties": _Properties()}
    yield _with_stand_ins(torch, makers)
    yield _with_stand_ins(torch.cuda, {name: _giving(x) for name, x in answers.items()})
    yield torch.Tensor, "is_cuda", _TensorAttribute("is_cuda", True)
    yield torch.Tensor, "is_cpu", _TensorAttribute("is_cpu", False)
    yield torch.Tensor, "device", _TensorAttribute("device", torch.device("cuda", 0), _tests_type)
    yield torch.Tensor, "to", _Move("to", _to)
    yield torch.Tensor, "cuda", _Move("cuda", _cuda)


def _uses_triton(frame: FrameType | None) -> bool:
    """Its callers count too, as far back as a framework or the import of a module."""
    while frame and _package(frame.f_globals.get("__name__")) not in _FRAMEWORKS:
        if _imports_triton(frame.f_globals):
            return True
        frame = None if frame.f_code.co_name == "<module>" else frame.f_back
    return False


def _imports_triton(names: dict[str, Any]) -> bool:
    return any(
        issubclass(type(each), KernelInterface)
        or (type(each) is ModuleType and _package(vars(each).get("__name__")) == "triton")
        for each in list(names.values())
    )


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _giving(answer: object) -> Callable[..., object]:
    return lambda *_, **__: answer


def _is_cuda(device: object) -> bool:
    """A plain number names a CUDA device too."""
    is_named = isinstance(device, str | torch.device) and str(device).startswith("cuda")
    return is_named or type(device) is int


def _on_the_cpu(make: Callable[..., Any]) -> Callable[..., Any]:
    def made(*args: Any, **keywords: Any) -> Any:
        return make(
            *args, **keywords | ({"device": "cpu"} if _is_cuda(keywords.get("device")) else {})
        )

    return made


def _with_stand_ins(module: ModuleType, stand_ins: dict[str, Any]) -> Change:
    """The module's own names stay as they are, since PyTorch knows its functions by identity."""

    def choice(name: str) -> property:
        names = vars(module)
        return property(
            lambda _: stand_ins[name] if _uses_triton(sys._getframe(1)) else names[name],
            lambda _, value: names.update({name: value}),
            lambda _: names.pop(name),
        )

    kind = type("module", (type(module),), {name: choice(name) for name in stand_ins})
    return module, "__class__", kind


class _TensorAttribute:
    def __init__(
        self, name: str, on_a_gpu: object, applies: Callable[[FrameType], bool] = bool
    ) -> None:
        self._real, self._on_a_gpu, self._applies = getattr(torch.Tensor, name), on_a_gpu, applies

    def __get__(self, tensor: object, owner: type | None = None) -> Any:
        if tensor is None:
            return self._real
        frame = sys._getframe(1)
        is_told = self._applies(frame) and _uses_triton(frame)
        return self._on_a_gpu if is_told else self._real.__get__(tensor)

    def __set__(self, tensor: object, value: object) -> None:
        self._real.__set__(tensor, value)


def _tests_type(frame: FrameType) -> bool:
    """Whether it goes on as `x.device.type == "cuda"` does, so that the device goes no further."""
    is_framework = _package(frame.f_globals.get("__name__")) in _FRAMEWORKS
    return not is_framework and any(frame.f_lasti in each for each in _tests_of_type(frame.f_code))


@functools.lru_cache(256)
def _tests_of_type(code: CodeType) -> list[range]:
    """The offsets of each instruction whose result only has its `type` compared with a constant."""
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    return [
        range(read.offset, kind.offset)
        for read, kind, constant, test in zip(steps, steps[1:], steps[2:], steps[3:], strict=False)
        if (kind.opname, kind.argval, constant.opname) == ("LOAD_ATTR", "type", "LOAD_CONST")
        and test.opname in ("COMPARE_OP", "CONTAINS_OP")
    ]


class _Move:
    """A method that moves a tensor. To Dynamo, which looks at the class, it is still PyTorch's."""

    def __init__(self, name: str, stand_in: Callable[..., Any]) -> None:
        self._real, self._stand_in = getattr(torch.Tensor, name), stand_in

    def __get__(self, tensor: object, owner: type | None = None) -> Any:
        if tensor is None:
            return self._real
        frame = sys._getframe(1)
        # `module.cuda()` moves its tensors from within PyTorch.
        while frame.f_back and frame.f_globals.get("__name__") == "torch.nn.modules.module":
            frame = frame.f_back
        return (self._stand_in if _uses_triton(frame) else self._real).__get__(tensor)


def _to(x: torch.Tensor, *args: Any, **keywords: Any) -> Any:
    if args and _is_cuda(args[0]):
        args = ("cpu", *args[1:])
    return _on_the_cpu(torch.Tensor.to)(x, *args, **keywords)


def _cuda(x: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
    return x
