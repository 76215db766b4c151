"""With nothing to time, `autotune` takes the first configuration that a card would not skip."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

from triton.runtime.autotuner import Autotuner

from .changes import Change, changed

_run, _bench = Autotuner.run, Autotuner._bench


def mends(until: contextlib.ExitStack) -> Iterator[Change]:
    """Triton's own `_bench` still decides which errors skip a configuration, and calls hooks."""
    has_chosen: dict[Any, bool] = {}

    def run(tuner: Any, *args: Any, **keywords: Any) -> Any:
        if tuner not in has_chosen:  # These choices must not outlast the interpreter.
            until.enter_context(changed([(tuner, "cache", {})]))
        has_chosen[tuner] = False
        return _run(tuner, *args, **keywords)

    def bench(tuner: Any, *args: Any, **keywords: Any) -> Any:
        times = [math.inf] if has_chosen.get(tuner) else _bench(tuner, *args, **keywords)
        has_chosen[tuner] = has_chosen.get(tuner) or times[0] < math.inf
        return times

    yield Autotuner, "run", run
    yield Autotuner, "_bench", bench
    yield Autotuner, "do_bench", property(lambda _: _try_once)
    yield Autotuner, "check_disk_cache", lambda _, key, configs, tune: tune()


def _try_once(launch: Callable[[], object], **_: object) -> list[float]:
    """As on a card, the trial runs on the caller's tensors."""
    launch()
    return [0.0]
