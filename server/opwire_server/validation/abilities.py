"""What this server can judge, and with which versions. Finding out imports no framework."""

import contextlib
import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from typing import Any

from opwire_kernels.errors import DeviceUnavailable, Forbidden, OpwireError

from ..settings import Settings

KINDS = DEVICES, PYTORCH = "devices", "pytorch"


class Abilities:
    def __init__(self, settings: Settings) -> None:
        self._refusals: dict[str, tuple[type[OpwireError], str]] = {}
        if sys.platform != "linux":
            self._refusals = dict.fromkeys(KINDS, (DeviceUnavailable, "only a Linux server judges"))
        elif not settings.allow_kernels:
            reason = "this server does not run clients' code; its operator can allow that"
            self._refusals[PYTORCH] = Forbidden, f"{reason} with --allow-kernels"
        elif not importlib.util.find_spec("torch"):
            reason = "this server has no PyTorch; its operator can install opwire's extra `torch`"
            self._refusals[PYTORCH] = DeviceUnavailable, reason
        self._versions = {name: _version(name) for name in ("torch", "triton")} | {"nvcc": _nvcc()}

    def can_judge(self, kind: str) -> bool:
        return kind not in self._refusals

    def check(self, kind: str) -> None:
        if kind in self._refusals:
            error, reason = self._refusals[kind]
            raise error(f"validate: {reason}")

    def info(self) -> dict[str, Any]:
        return {
            "judges": list(filter(self.can_judge, KINDS)),
            "cannot_judge": {kind: reason for kind, (_, reason) in self._refusals.items()},
            "versions": self._versions,
        }


def _version(name: str) -> str | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(name)
    return None


def _nvcc() -> str | None:
    """It is looked for where PyTorch looks."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    nvcc = f"{home}/bin/nvcc" if home else shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        text = subprocess.check_output([nvcc, "--version"], text=True, timeout=10)
        return found[1] if (found := re.search(r"\bV(\d[\d.]*)", text)) else None
    return None
