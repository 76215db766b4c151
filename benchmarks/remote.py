"""Remote calls: float32 `neg` on loopback, against torch.distributed.rpc and a raw socket.

`python -m benchmarks.remote`, on Linux, with PyTorch and opwire's `dev` extra. The server is a
default `opwire serve --device cpu` with a token: checks, limits and worker isolation are all on.
"""

import argparse
import contextlib
import functools
import re
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import opwire as ow
from benchmarks.harness import interleaved, machine, milliseconds, ratio, table, verdict
from benchmarks.remote_peers import Negate, raw_socket, torch_rpc
from tests.servers import running

MIB = 1 << 20
TOKEN = "benchmark"


class Work(NamedTuple):
    title: str
    tensors: int
    shape: tuple[int, ...]
    calls: int
    """Per round."""


SMALL = Work("32×8, one call", 1, (32, 8), 200)
MEDIUM = Work("1 MiB", 1, (MIB // 4,), 40)
LARGE = Work("64 MiB", 1, (16 * MIB,), 3)
BATCH = Work("1,000 × 32×8 in a batch", 1000, (32, 8), 5)
TEN_TIMES = [
    (Work("32 MiB", 1, (8 * MIB,), 2), Work("320 MiB", 1, (80 * MIB,), 2)),
    (Work("1,000 jobs", 1000, (32, 8), 2), Work("10,000 jobs", 10_000, (32, 8), 2)),
]


def inputs(work: Work) -> list[Any]:
    generator = np.random.default_rng(0)
    return [generator.standard_normal(work.shape, np.float32) for _ in range(work.tensors)]


def check(arrays: Sequence[Any], answers: Sequence[Any]) -> None:
    for array, answer in zip(arrays, answers, strict=True):
        if not np.array_equal(np.asarray(answer), -array):
            raise AssertionError("a wrong answer")


def through(place: Any, arrays: Sequence[Any]) -> Sequence[Any]:
    if len(arrays) == 1:
        return [place.neg(arrays[0])]
    with place.batch() as batch:
        pending = [batch.neg(array) for array in arrays]
    return [one.result() for one in pending]


@contextlib.contextmanager
def opwire_server() -> Iterator[tuple[Negate, list[int]]]:
    """The SDK connected to a new server, and the ids of all that server's processes."""
    with (
        running("--device", "cpu", token=TOKEN) as server,
        ow.connect(server.url, token=TOKEN) as place,
    ):
        through(place, inputs(SMALL))
        yield functools.partial(through, place), [server.process.pid, *server.workers().values()]


def race(work: Work, ours: Negate, rpc: Negate, raw: Negate, rounds: int) -> dict[str, float]:
    import torch

    arrays = inputs(work)
    tensors = [torch.from_numpy(array) for array in arrays]
    contenders = {
        "opwire": lambda: ours(arrays),
        "rpc": lambda: rpc(tensors),
        "raw": lambda: raw(arrays),
    }
    return interleaved(contenders, lambda _, answers: check(arrays, answers), rounds, work.calls)


def speed_table(ours: Negate, rpc: Negate, raw: Negate, rounds: int) -> str:
    rows = []
    # With the least speed against RPC, and the most time against the socket.
    targets = [(SMALL, 1.0, None), (MEDIUM, 1.0, None), (LARGE, 0.8, 1.5), (BATCH, 2.5, None)]
    for work, least, most in targets:
        times = race(work, ours, rpc, raw, rounds)
        speed, cost = times["rpc"] / times["opwire"], times["opwire"] / times["raw"]
        against_rpc = f"{ratio(speed)} (at least {least:g}×: {verdict(speed >= least)})"
        against_raw = ratio(cost) + (
            f" (at most {most:g}×: {verdict(cost <= most)})" if most else ""
        )
        rows.append([work.title, *map(milliseconds, times.values()), against_rpc, against_raw])
    header = ["work", "opwire, ms", "torch RPC, ms", "raw socket, ms"]
    return table([*header, "speed against torch RPC", "time against the socket"], rows)


def growth(pair: Sequence[Work], ours: Negate, rounds: int) -> list[str]:
    arrays = {work.title: inputs(work) for work in pair}
    contenders = {title: functools.partial(ours, given) for title, given in arrays.items()}
    times = interleaved(
        contenders, lambda title, answers: check(arrays[title], answers), rounds, pair[0].calls
    )
    less, more = times.values()
    return [" to ".join(times), milliseconds(less), milliseconds(more), ratio(more / less)]


def memory_in_use(processes: Sequence[int]) -> tuple[int, int]:
    """Bytes really held, and the plain sum of resident sets.

    A resident set counts a shared page once per process that maps it, and not at all while none
    does, so the first figure takes shared memory from the sizes of the files behind it.
    """
    private, resident, shared = 0, 0, {}
    for process in processes:
        status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{process}/status").read_text()))
        private += int(status["RssAnon"]) * 1024
        resident += int(status["VmRSS"]) * 1024
        for link in Path(f"/proc/{process}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if str(link.readlink()).startswith("/memfd:"):
                    file = link.stat()
                    shared[file.st_ino] = file.st_blocks * 512
    return private + sum(shared.values()), resident


def memory_table() -> str:
    arrays = inputs(Work("256 MiB", 1, (64 * MIB,), 1))
    with opwire_server() as (ours, processes):
        samples, finished = [memory_in_use(processes)], threading.Event()

        def watch() -> None:
            while not finished.wait(0.001):
                samples.append(memory_in_use(processes))

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            for _ in range(3):
                check(arrays, ours(arrays))
        finally:
            finished.set()
            watcher.join()
    peaks = (np.max(samples, axis=0) - samples[0]) / arrays[0].nbytes
    titles = ["private and shared memory", "sum of resident sets"]
    rows = [
        [title, f"{ratio(peak)} (at most 2.3×: {verdict(peak <= 2.3)})"]
        for title, peak in zip(titles, peaks, strict=True)
    ]
    return table(["server, 256 MiB in and out", "peak above idle, against the input"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="interleaved rounds per figure")
    rounds = parser.parse_args().rounds
    print(f"Remote float32 `neg` on loopback; medians. {machine()}.\n")
    with torch_rpc() as rpc, raw_socket() as raw, opwire_server() as (ours, _):
        print(speed_table(ours, rpc, raw, rounds), end="\n\n", flush=True)
        rows = [growth(pair, ours, (rounds + 1) // 2) for pair in TEN_TIMES]
        print(table(["ten times the work", "before, ms", "after, ms", "time"], rows), end="\n\n")
    print(memory_table())


if __name__ == "__main__":
    main()
