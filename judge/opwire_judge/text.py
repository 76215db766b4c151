"""Wording shared by the reports, and the escaping of text that users and servers supply."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

from opwire_kernels.jobs import Device
from opwire_kernels.ops import lookup

_LONGEST_MESSAGE = 4000


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that it cannot steer a terminal or break XML."""
    return "".join(
        letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text
    )


def exception_text(error: BaseException) -> str:
    try:
        message = str(error).strip()
    except Exception:
        message = "(its message cannot be read)"
    if len(message) > _LONGEST_MESSAGE:
        message = message[:_LONGEST_MESSAGE] + "..."
    return printable(f"{type(error).__name__}: {message}" if message else type(error).__name__)


def device_text(device: Device) -> str:
    simulated = ", simulated" if device.kind == "cuda-sim" else ""
    return printable(f"{device}{simulated}")


def function_name(function: Any) -> str:
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return function_name(function.func)
    return printable(str(getattr(function, "__name__", type(function).__name__)))


def input_name(op: str, position: int) -> str:
    definition = lookup(op)
    names = definition.tensors
    return f"{names[0]}[{position}]" if definition.variadic else names[position]


def assignments(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())
