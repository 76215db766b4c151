"""Compiles launches with NVRTC, and checks what it and ptxas made of them."""

import re

import numpy as np

from opwire_kernels.backends.cuda import nvrtc
from opwire_kernels.backends.cuda.generate.work import Pointer
from opwire_kernels.backends.cuda.generate.writer import PARAMETER_BYTES, PRELUDE

SIXTEEN_BYTES = r"\.global(?:\.nc)?\.(?:v4\.[a-z]32|v2\.[a-z]64)"


def compiled(launches, arch):
    sources = dict.fromkeys(launch.source for launch in launches)
    text = "\n".join([PRELUDE, *(source.text for source in sources)])
    return nvrtc.compile_source(text, arch, verbose=True)


def entry(unit, launch):
    return unit.ptx.partition(f".entry {launch.source.name}(")[2].partition(".entry")[0]


def check_arguments(unit, launch):
    signature = entry(unit, launch).partition(")")[0]
    declared = re.findall(
        r"\.param (?:\.align \d+ )?\.([a-z])(\d+) .*?(?:\[(\d+)\])?,?\n", signature
    )
    assert len(declared) == len(launch.args), launch.source.text
    end = 0
    for (kind, bits, count), arg in zip(declared, launch.args, strict=True):
        size = int(bits) // 8 * int(count or 1)
        assert size == (8 if isinstance(arg, Pointer) else np.asarray(arg).nbytes)
        assert (kind == "f") == isinstance(arg, np.float32 | np.float64)
        end += -end % min(size, 8) + size
    assert end <= PARAMETER_BYTES


def check_resources(unit, launch):
    report = re.search(
        rf"properties for {launch.source.name}\n.* (\d+) bytes spill stores.*\n.*Used (\d+) reg",
        unit.log,
    )
    spilled, registers = map(int, report.groups())
    assert spilled == 0, launch.source.text
    assert registers * np.prod(launch.block) <= 65536
    most_threads = re.search(r"\.maxntid (\d+)", entry(unit, launch))[1]
    assert np.prod(launch.block) <= int(most_threads)


def check_unit(unit, launches):
    assert "warning" not in unit.log
    assert not re.search(r"\b(atom|red)\.", unit.ptx), "atomics would make the order vary"
    for launch in launches:
        check_arguments(unit, launch)
        check_resources(unit, launch)
