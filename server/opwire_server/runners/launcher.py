"""A launcher process. It never opens a device or computes, which is what makes it safe to fork."""

import contextlib
import gc
import importlib
import os
import signal
import socket
import traceback
import warnings

from opwire_kernels.isolation import Channel

from . import messages
from .keeper import keep
from .messages import RunnerLimits


def main(channel: Channel) -> None:
    """The first message names the runners' module, which has `preload` and `main`."""
    module = importlib.import_module(channel.receive().decode())
    # A runner meets the same error, and there it reaches the client.
    with contextlib.suppress(Exception):
        module.preload()
    # A collection would write to every object, and so copy the pages that runners share.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # The only other thread waits for the server's death, and holds no lock.
    warnings.filterwarnings("ignore", ".*multi-threaded, use of fork", DeprecationWarning)
    while True:
        limits = messages.decode(channel.receive(), type=RunnerLimits)
        with (
            socket.socket(fileno=channel.descriptors.popleft()) as control,
            socket.socket(fileno=channel.descriptors.popleft()) as connection,
        ):
            if os.fork():
                continue
            try:
                channel.close()
                while channel.descriptors:
                    os.close(channel.descriptors.pop())
                keep(module.main, limits, Channel(control), connection)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
