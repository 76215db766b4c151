"""A candidate that notes its process in the folder `FOLDER`, and waits there for `release`."""

import os
import time
from pathlib import Path

import torch

FOLDER = Path("{folder}")


def twice(x):
    return 2 * x


def make():
    return (torch.randn(3, 5),)


def held(x):
    (FOLDER / f"{os.getpid()}.runner").touch()
    while not (FOLDER / "release").exists():
        time.sleep(0.1)
    return x + x
