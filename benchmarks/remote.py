"""Remote float32 calls on loopback, against torch.distributed.rpc and a raw socket.

`python -m benchmarks.remote`, on Linux, with PyTorch and opwire's `dev` extra. The server is a
default `opwire serve --device cpu` with a token: checks, limits and worker isolation are all on.
A single call is `neg`. A batch draws each job's op and shape at random.
"""

import argparse
import contextlib
import functools
import re
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import opwire as ow
from benchmarks.harness import interleaved, machine, milliseconds, ratio, table
from benchmarks.remote_peers import OpCall, Runner, raw_socket, torch_rpc
from tests.servers import running

MIB = 1 << 20
TOKEN = "benchmark"

# Each op of a mixed batch goes with its number of tensors and the NumPy function that checks it.
OPS = {
    "neg": (1, np.negative),
    "abs": (1, np.abs),
    "exp": (1, np.exp),
    "sin": (1, np.sin),
    "tanh": (1, np.tanh),
    "relu": (1, lambda x: np.maximum(x, 0)),
    "sum": (1, np.sum),
    "add": (2, np.add),
    "mul": (2, np.multiply),
    "maximum": (2, np.maximum),
}
SHAPES = [(32, 8), (16, 16), (100,), (7, 9), (4, 8, 8), (3, 5, 7), (512,), (2, 3, 4, 5)]


class Work(NamedTuple):
    """Either one `neg` of `shape`, or a batch of `jobs` with mixed ops and shapes."""

    title: str
    repeats: int
    """How often it runs in each round."""
    shape: tuple[int, ...] = ()
    jobs: int = 1


SMALL = Work("32×8, one call", 200, (32, 8))
MEDIUM = Work("1 MiB", 40, (MIB // 4,))
LARGE = Work("64 MiB", 3, (16 * MIB,))
BATCH = Work("a mixed batch of 1,000", 5, jobs=1000)
TEN_TIMES = [
    (Work("32 MiB", 2, (8 * MIB,)), Work("320 MiB", 2, (80 * MIB,))),
    (Work("1,000 jobs", 2, jobs=1000), Work("10,000 jobs", 2, jobs=10_000)),
]


def calls_of(work: Work) -> list[OpCall]:
    generator = np.random.default_rng(0)
    if work.jobs == 1:
        return [("neg", [generator.standard_normal(work.shape, np.float32)])]
    calls: list[OpCall] = []
    for op in generator.choice(list(OPS), work.jobs).tolist():
        shape = SHAPES[generator.integers(len(SHAPES))]
        calls.append(
            (op, [generator.standard_normal(shape, np.float32) for _ in range(OPS[op][0])])
        )
    return calls


def check(calls: Sequence[OpCall], answers: Sequence[Any]) -> None:
    for (op, arrays), answer in zip(calls, answers, strict=True):
        got, expected = np.asarray(answer), OPS[op][1](*arrays)
        if not np.array_equal(got, expected):
            # Libraries round their sums and functions differently.
            np.testing.assert_allclose(got, expected, 1e-5, 1e-4 * (op == "sum"), strict=True)


def through(place: Any, calls: Sequence[OpCall]) -> Sequence[Any]:
    if len(calls) == 1:
        return [getattr(place, op)(*arrays) for op, arrays in calls]
    with place.batch() as batch:
        pending = [getattr(batch, op)(*arrays) for op, arrays in calls]
    return [one.result() for one in pending]


@contextlib.contextmanager
def opwire_server() -> Iterator[tuple[Runner, list[int]]]:
    """The SDK connected to a new server, and the ids of all that server's processes."""
    with (
        running("--device", "cpu", token=TOKEN) as server,
        ow.connect(server.url, token=TOKEN) as place,
    ):
        through(place, calls_of(SMALL))
        yield functools.partial(through, place), [server.process.pid, *server.workers().values()]


def race(work: Work, ours: Runner, rpc: Runner, raw: Runner, rounds: int) -> list[str]:
    import torch

    calls = calls_of(work)
    torch_calls = [(op, list(map(torch.from_numpy, arrays))) for op, arrays in calls]
    cpu_seconds = []

    def opwire() -> Sequence[Any]:
        started = time.thread_time()
        answers = ours(calls)
        cpu_seconds.append(time.thread_time() - started)
        return answers

    contenders = {"opwire": opwire, "rpc": lambda: rpc(torch_calls)}
    if work.jobs == 1:
        contenders["raw"] = lambda: raw(calls)
    times = interleaved(contenders, lambda _, answers: check(calls, answers), rounds, work.repeats)
    return [
        work.title,
        *map(milliseconds, [times["opwire"], statistics.median(cpu_seconds), times["rpc"]]),
        milliseconds(times["raw"]) if "raw" in times else "",
        ratio(times["rpc"] / times["opwire"]),
    ]


def speed_table(ours: Runner, rpc: Runner, raw: Runner, rounds: int) -> str:
    rows = [race(work, ours, rpc, raw, rounds) for work in (SMALL, MEDIUM, LARGE, BATCH)]
    header = ["work", "opwire, ms", "its client's CPU, ms", "torch RPC, ms", "raw socket, ms"]
    return table([*header, "speed against torch RPC"], rows)


def growth(pair: Sequence[Work], ours: Runner, rounds: int) -> list[str]:
    calls = {work.title: calls_of(work) for work in pair}
    contenders = {title: functools.partial(ours, given) for title, given in calls.items()}
    times = interleaved(
        contenders, lambda title, answers: check(calls[title], answers), rounds, pair[0].repeats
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
    calls = calls_of(Work("256 MiB", 1, (64 * MIB,)))
    with opwire_server() as (ours, processes):
        samples, finished = [memory_in_use(processes)], threading.Event()

        def watch() -> None:
            while not finished.wait(0.001):
                samples.append(memory_in_use(processes))

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            for _ in range(3):
                check(calls, ours(calls))
        finally:
            finished.set()
            watcher.join()
    peaks = (np.max(samples, axis=0) - samples[0]) / (256 * MIB)
    titles = ["private and shared memory", "sum of resident sets"]
    rows = [[title, ratio(peak)] for title, peak in zip(titles, peaks, strict=True)]
    return table(["server, 256 MiB in and out", "peak above idle, against the input"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="interleaved rounds per figure")
    rounds = parser.parse_args().rounds
    print(f"Remote float32 calls on loopback; medians. {machine()}.\n")
    with torch_rpc() as rpc, raw_socket() as raw, opwire_server() as (ours, _):
        print(speed_table(ours, rpc, raw, rounds), end="\n\n", flush=True)
        rows = [growth(pair, ours, (rounds + 1) // 2) for pair in TEN_TIMES]
        print(table(["ten times the work", "before, ms", "after, ms", "time"], rows), end="\n\n")
    print(memory_table())


if __name__ == "__main__":
    main()
