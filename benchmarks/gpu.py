"""The `cuda` place on tensors that stay on the GPU, beside a copy, PyTorch and plain CuPy."""

import argparse
import functools
import importlib
import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import opwire as ow
from benchmarks.gpu_workloads import WORKLOADS, Workload
from benchmarks.harness import interleaved, machine, milliseconds, ratio, table, verdict

TILE = 256
"""Big tensors repeat this many random rows, so the CPU can work out the answers."""
QUEUED = 5
"""Calls between two waits, so that the host prepares one while the device runs another."""
EAGER, COMPILED, CUPY = PEERS = ("PyTorch eager", "torch.compile", "CuPy")

Run = Callable[[], Sequence[Any]]


class Bench:
    """The tensors and the contenders. On the simulator, NumPy and the CPU stand in for the rest."""

    def __init__(self, device: str, nbytes: int, width: int) -> None:
        self.place = ow.place(device)
        self.on_gpu = self.place.device.kind == "cuda"
        self.arrays: Any = importlib.import_module("cupy" if self.on_gpu else "numpy")
        self.nbytes, self.width = nbytes, width
        self.torch = _torch(self.on_gpu)
        self.tensor = functools.cache(self._tensor)

    def _tensor(self, name: str, dtype: str) -> tuple[np.ndarray, Any]:
        """What the host needs to know of an input, and the input. It travels as bytes."""
        shapes = {"x": (TILE, self.width), "dy": (TILE, self.width), "matrix": (self.width,) * 2}
        random = np.random.default_rng(list(name.encode()))
        host = random.standard_normal(shapes.get(name, self.width), np.float32).astype(dtype)
        whole = np.tile(host, (self.nbytes // host.nbytes, 1)) if name in ("x", "dy") else host
        return host, self.arrays.asarray(whole.view(np.uint8)).view(host.dtype)

    def contenders(self, work: Workload) -> Iterator[tuple[str, Run]]:
        inputs = [self.tensor(name, work.dtype)[1] for name in work.inputs]
        yield "opwire", lambda: work.opwire(self.place, *inputs)
        yield "copy", lambda: [self.copied(inputs[0])]
        if self.torch:
            dtype = getattr(self.torch, work.dtype)
            tensors = [self.torch.from_dlpack(x.view(np.uint8)).view(dtype) for x in inputs]
            eager = functools.partial(work.torch, self.torch)
            # Past a few functions it would quietly stop compiling.
            self.torch.compiler.reset()
            compiled = self.torch.compile(eager, dynamic=False)
            yield EAGER, lambda: eager(*tensors)
            yield COMPILED, lambda: compiled(*tensors)
        yield CUPY, lambda: work.cupy(self.arrays, *inputs)

    def copied(self, tensor: Any) -> Any:
        """By the driver's own copy: CuPy's `copy` is an elementwise kernel, and slower."""
        if not self.on_gpu:
            return tensor.copy()
        copy = self.arrays.empty_like(tensor)
        copy.data.copy_from_device_async(tensor.data, tensor.nbytes)
        return copy

    def waited_for(self, run: Run) -> Sequence[Any]:
        for _ in range(QUEUED - 1):
            run()
        answer = run()
        if self.on_gpu:
            self.arrays.cuda.runtime.deviceSynchronize()
        return answer

    def to_host(self, tensor: Any) -> np.ndarray:
        if self.torch and self.torch.is_tensor(tensor):
            return tensor.float().cpu().numpy()
        raw = tensor.view(np.uint8)
        return (raw.get() if self.on_gpu else raw).view(tensor.dtype).astype(np.float32)

    def checker(self, work: Workload) -> Callable[[str, Sequence[Any]], None]:
        """Holds the first and last rows of an answer to the `cpu` place's, loosely."""
        tiles = [self.tensor(name, work.dtype)[0] for name in work.inputs]
        repeats = self.nbytes // tiles[0].nbytes
        answers = [
            answer.astype(np.float32) * (repeats if number in work.totals else 1)
            for number, answer in enumerate(work.opwire(ow.place("cpu"), *tiles))
        ]
        tolerance = 1e-4 if work.dtype == "float32" else 2e-2

        def check(name: str, outputs: Sequence[Any]) -> None:
            expected = [tiles[0].astype(np.float32)] if name == "copy" else answers
            for output, right in zip(outputs, expected, strict=True):
                for part in (output[: len(right)], output[-len(right) :]):
                    close = np.abs(self.to_host(part) - right) <= tolerance * np.abs(right).max()
                    if 1 - close.mean() > work.strays:
                        raise AssertionError(f"{name} gave a wrong answer for {work.name}")

        return check

    def measure(self, work: Workload, rounds: int) -> tuple[dict[str, float], float]:
        """Each contender's seconds for one call, and the least bytes that a call can move."""
        runs = {name: run for name, run in self.contenders(work) if _works(name, run, work)}
        moved = sum(self.tensor(name, work.dtype)[1].nbytes for name in work.inputs)
        moved += sum(output.nbytes for output in runs["opwire"]())
        timed = {name: functools.partial(self.waited_for, run) for name, run in runs.items()}
        times = interleaved(timed, self.checker(work), rounds)
        return {name: seconds / QUEUED for name, seconds in times.items()}, moved


def _torch(on_gpu: bool) -> Any:
    if not importlib.util.find_spec("torch"):
        print(f"Skipped {EAGER} and {COMPILED}: PyTorch is not installed.\n")
        return None
    torch = importlib.import_module("torch")
    if on_gpu and not torch.cuda.is_available():
        print(f"Skipped {EAGER} and {COMPILED}: this PyTorch cannot use the GPU.\n")
        return None
    return torch


def _works(name: str, run: Run, work: Workload) -> bool:
    """A peer may lack a compiler, or a dtype. Our own failures end the benchmark."""
    try:
        run()
    except Exception as error:
        if name not in PEERS:
            raise
        print(f"Skipped {name} for {work.name}: {type(error).__name__}: {error!s:.200}\n")
        return False
    return True


def row(work: Workload, times: dict[str, float], moved: float, nbytes: int) -> list[str]:
    ours = times["opwire"]
    bandwidth = moved / ours / (2 * nbytes / times["copy"])
    targets = [verdict(bandwidth >= 0.85) if work.streams else ""]
    targets += [verdict(times[EAGER] / ours >= work.speedup) if EAGER in times else "skipped"]
    speeds = [ratio(times[peer] / ours) if peer in times else "skipped" for peer in PEERS]
    return [
        work.name,
        milliseconds(ours),
        f"{bandwidth:.0%}" if work.streams else "",
        *speeds,
        *targets,
    ]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the workloads named by one of these")
    parser.add_argument("--device", choices=["cuda", "cuda-sim"], default="cuda")
    parser.add_argument("--mebibytes", type=int, default=1024, help="the size of a big tensor")
    parser.add_argument("--width", type=int, default=4096, help="the length of its rows")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args(arguments)
    nbytes = options.mebibytes << 20
    if nbytes < 1 or options.width < 1 or nbytes % (TILE * options.width * 4):
        parser.error(f"--mebibytes must hold a whole number of float32 tiles of {TILE}×--width")
    try:
        bench = Bench(options.device, nbytes, options.width)
    except ow.DeviceUnavailable as error:
        parser.exit(2, f"not measured: {error}\n")

    switch = os.environ.get("OPWIRE_TENSOR_CORES", "0")
    print(f"{bench.place.device}, OPWIRE_TENSOR_CORES={switch}, on {machine()}\n")
    if not bench.on_gpu:
        print(
            "A rehearsal, with NumPy for CuPy: answers are checked, and the times mean nothing.\n"
        )
    words = options.words or [""]
    chosen = [work for work in WORKLOADS if any(word in work.name for word in words)]
    rows = [row(work, *bench.measure(work, options.rounds), nbytes) for work in chosen]
    header = [f"{options.mebibytes} MiB, rows of {options.width}", "opwire, ms", "copy's bandwidth"]
    header += [*(f"speed against {peer}" for peer in PEERS), "85% of the copy", "PyTorch target"]
    print(table(header, rows))


if __name__ == "__main__":
    main()
