"""What a process needs that judges for somebody else, and can be replaced."""

import importlib
import importlib.util

import torch

from ..text import exception_text
from .memory import limit_host_memory
from .sent_examples import received_examples

__all__ = ["device_fault", "limit_host_memory", "preload", "received_examples"]


def preload() -> None:
    """Does a validation's slow imports. It computes nothing and opens no GPU, so a fork is safe."""
    # Not torch.utils.cpp_extension: it asks for a GPU, which starts CUDA where NVML cannot answer.
    for name in (f"{__package__}.runs", "torch._dynamo"):
        importlib.import_module(name)
    if importlib.util.find_spec("triton"):
        from .interpreter import launches

        launches.preload()


def device_fault(device: torch.device) -> str | None:
    """Waits for all work on the device. Gives the fault that has ended its use, if one has."""
    try:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    except RuntimeError as error:
        return exception_text(error).partition("\n")[0]
    return None
