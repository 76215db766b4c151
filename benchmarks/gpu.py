"""The `cuda` place on tensors that stay on the GPU, beside a copy, PyTorch and plain CuPy.

Exit status: 0 measured, 1 an answer was wrong, 2 could not run.
"""

import argparse
import os
import statistics
import sys
from collections.abc import Sequence

import opwire as ow
from benchmarks.gpu_calls import CALLS, call_times
from benchmarks.gpu_device import Device
from benchmarks.gpu_measure import CUPY, EAGER, OPWIRE, PEERS, Measurement, copy_bandwidth, measure
from benchmarks.gpu_models import model_workloads
from benchmarks.gpu_work import Workload
from benchmarks.gpu_workloads import basic_workloads
from benchmarks.harness import machine, milliseconds, ratio, table

HEADER = (
    *("work", "first input", "opwire, ms", "GB/s", "of a copy's bandwidth"),
    *(f"speed against {peer}" for peer in PEERS),
    *("opwire's peak, MiB", f"{EAGER}'s peak, MiB", "answer"),
)


def workloads(options: argparse.Namespace) -> list[Workload]:
    models = model_workloads()
    if options.device == "cuda-sim":
        models = [work.shrunk() for work in models]
    return [*basic_workloads(options.mebibytes << 20, options.width), *models]


def row(found: Measurement, copy: float | None) -> list[str]:
    work, first = found.work, found.work.inputs[0]
    cells = [work.name, f"{'×'.join(map(str, first.shape))} {first.dtype}"]
    if not found.seconds:
        return [*cells, "does not fit", *[""] * (len(HEADER) - 4), _answer(found)]
    ours = found.seconds[OPWIRE]
    cells += [milliseconds(ours), f"{found.moved / ours / 1e9:,.0f}"]
    cells += [f"{found.moved / ours / copy:.0%}" if work.memory_bound and copy else ""]
    for peer in PEERS:
        absent = "" if peer == CUPY and not work.cupy else "skipped"
        cells += [ratio(found.seconds[peer] / ours) if peer in found.seconds else absent]
    peaks = [found.peaks.get(name) for name in (OPWIRE, EAGER)]
    cells += ["" if peak is None else f"{peak / 2**20:,.0f}" for peak in peaks]
    return [*cells, _answer(found)]


def _answer(found: Measurement) -> str:
    if differing := [name for name, same in found.agreement.items() if not same]:
        return f"**differs from {', '.join(differing)}**"
    return f"agrees with {next(iter(found.agreement))}" if found.agreement else "unchecked"


def summary(measured: Sequence[Measurement]) -> str:
    speeds = [
        found.seconds[EAGER] / found.seconds[OPWIRE]
        for found in measured
        if found.work.memory_bound and EAGER in found.seconds
    ]
    bound = sum(found.work.memory_bound for found in measured)
    mean = ratio(statistics.geometric_mean(speeds)) if speeds else "skipped"
    over = f"{len(speeds)} of the {bound} workloads that are bound by memory"
    return f"Geometric mean of the speed against {EAGER}, over {over}: {mean}."


def compare(
    device: Device, chosen: Sequence[Workload], options: argparse.Namespace
) -> list[Measurement]:
    """Prints each row as it comes, so that a run that is cut short still shows what it has."""
    copy = copy_bandwidth(device, options.mebibytes << 20, options.rounds)
    speed = f"moves {copy / 1e9:,.0f} GB/s" if copy else "does not fit in memory"
    print(f"A copy of {options.mebibytes} MiB {speed}.\n\n{table(HEADER, [])}", flush=True)
    measured = []
    for work in chosen:
        measured.append(measure(device, work, options.rounds, not options.no_compile))
        print(f"| {' | '.join(row(measured[-1], copy))} |", flush=True)
    notes = [note for found in measured for note in found.notes]
    print("", *(f"{line}\n" for line in [*notes, summary(measured)]), sep="\n", flush=True)
    return measured


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", help="run only the workloads named by one of these")
    add("--device", choices=["cuda", "cuda-sim"], default="cuda", help="cuda-sim is a rehearsal")
    add("--mebibytes", type=int, help="a basic workload's big tensor: 1024, or 1 in a rehearsal")
    add("--width", type=int, help="the length of its rows: 4096, or 256 in a rehearsal")
    add("--rounds", type=int, help="timed rounds for each figure: 7, or 1 in a rehearsal")
    add("--no-compile", action="store_true", help="leave out torch.compile, which is slow to start")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser = command_line()
    if parser.parse_args(arguments).device == "cuda":
        parser.set_defaults(mebibytes=1024, width=4096, rounds=7)
    else:
        parser.set_defaults(mebibytes=1, width=256, rounds=1)
    options = parser.parse_args(arguments)
    if min(options.mebibytes, options.width, options.rounds) < 1:
        parser.error("--mebibytes, --width and --rounds must be at least 1")
    if options.mebibytes << 20 < options.width * 4:
        parser.error("--mebibytes must hold at least one float32 row of --width")
    words = options.words or [""]
    chosen = [work for work in workloads(options) if any(word in work.name for word in words)]
    calls = [title for title in CALLS if any(word in title for word in words)]
    if not chosen and not calls:
        parser.error(f"no workload is named by {' or '.join(map(repr, words))}")
    try:
        device = Device(options.device)
    except ow.DeviceUnavailable as error:
        parser.exit(2, f"not measured: {error}\n")

    heading = [str(device.place.device)]
    if device.torch:
        heading.append(f"PyTorch {device.torch.__version__}")
    if switch := os.environ.get("OPWIRE_TENSOR_CORES"):
        heading.append(f"OPWIRE_TENSOR_CORES={switch}")
    print(f"{', '.join(heading)}, on {machine()}\n")
    if not device.on_gpu:
        print("A rehearsal at small sizes, with NumPy for CuPy: the times mean nothing.\n")

    measured = compare(device, chosen, options) if chosen else []
    if calls:
        device.release()
        times = call_times(device, calls, options.rounds)
        rows = [[title, f"{seconds * 1e6:,.0f}"] for title, seconds in times]
        print(table(["float32 `neg` of 32×8, waited for", "µs"], rows))
    wrong = [found.work.name for found in measured if not all(found.agreement.values())]
    if wrong:
        print(f"The answers differ for: {'; '.join(wrong)}.", file=sys.stderr)
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
