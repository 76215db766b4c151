"""What a remote call is measured against: a raw socket, and torch.distributed.rpc over TCP.

Each works on float32 tensors in a second process on loopback. The socket only negates one.
"""

import contextlib
import multiprocessing
import os
import socket
import struct
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

OpCall = tuple[str, Sequence[Any]]
"""The name of an op that opwire and PyTorch share, and its tensors."""
Runner = Callable[[Sequence[OpCall]], Sequence[Any]]
"""Runs some calls in another process, and gives one result for each."""

_SPAWN = multiprocessing.get_context("spawn")
_LENGTH = struct.Struct("<Q")
_HUGE_PAGE = 2 << 20


@contextlib.contextmanager
def _process(target: Callable[..., None], *arguments: object) -> Iterator[None]:
    process = _SPAWN.Process(target=target, args=arguments, daemon=True)
    process.start()
    try:
        yield
    finally:
        process.join(10)
        process.kill()


def _receive(sock: socket.socket, size: int) -> Any:
    """Floats in a fresh buffer, on huge pages where it is large: the socket's best showing."""
    slack = _HUGE_PAGE if size >= 2 * _HUGE_PAGE else 64
    memory = np.empty(size + slack, np.uint8)
    buffer = memory[-memory.ctypes.data % slack :][:size]
    if sock.recv_into(buffer.data, size, socket.MSG_WAITALL) != size:
        raise ConnectionError("the peer hung up")
    return buffer.view(np.float32)


def _serve_raw(listener: socket.socket) -> None:
    sock, _ = listener.accept()
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while head := sock.recv(_LENGTH.size, socket.MSG_WAITALL):
        values = _receive(sock, *_LENGTH.unpack(head))
        sock.sendall(np.negative(values, out=values).data)


@contextlib.contextmanager
def raw_socket() -> Iterator[Runner]:
    """The floor: a length and the bytes, negated in place, with no format, check or isolation."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        _process(_serve_raw, listener),
        socket.create_connection(listener.getsockname()) as sock,
    ):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def negate(calls: Sequence[OpCall]) -> Sequence[Any]:
            ((_, (array,)),) = calls
            sock.sendall(_LENGTH.pack(array.nbytes), getattr(socket, "MSG_MORE", 0))
            sock.sendall(array.data)
            return [_receive(sock, array.nbytes).reshape(array.shape)]

        yield negate


def _join_rpc(rank: int, meeting: str) -> Any:
    from torch.distributed import rpc

    warnings.filterwarnings("ignore", "You are using a Backend")
    # Left alone, RPC would use shared memory between two processes of one machine.
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=f"file://{meeting}/store", _transports=["uv"], _channels=["basic"]
    )
    rpc.init_rpc(("client", "server")[rank], rank=rank, world_size=2, rpc_backend_options=options)
    return rpc


def _serve_rpc(meeting: str, finished: Any) -> None:
    rpc = _join_rpc(1, meeting)
    finished.wait()
    rpc.shutdown()


def _run_all(calls: Sequence[OpCall]) -> Sequence[Any]:
    return [getattr(first, op)(*others) for op, (first, *others) in calls]


@contextlib.contextmanager
def torch_rpc() -> Iterator[Runner]:
    """Makes one RPC for all the calls, which is its fastest way. Enter before importing torch."""
    os.environ |= {
        "THP_MEM_ALLOC_ENABLE": "1",
        "TP_SOCKET_IFNAME": "lo",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    import torch

    finished = _SPAWN.Event()
    with tempfile.TemporaryDirectory() as meeting, _process(_serve_rpc, meeting, finished):
        rpc = _join_rpc(0, meeting)

        def run(calls: Sequence[OpCall]) -> Sequence[Any]:
            if len(calls) == 1:
                ((op, tensors),) = calls
                return [rpc.rpc_sync("server", getattr(torch, op), tuple(tensors))]
            return list(rpc.rpc_sync("server", _run_all, (calls,)))

        try:
            yield run
        finally:
            finished.set()
            rpc.shutdown()
