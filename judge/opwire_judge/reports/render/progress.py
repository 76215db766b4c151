"""A progress bar that shows only on a terminal, and leaves nothing behind."""

import sys
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def tracked(
    items: Sequence[Item], describe: Callable[[Item], str], wanted: bool
) -> Generator[Item, None, None]:
    if not (wanted and sys.stderr is not None and sys.stderr.isatty()):
        yield from items
        return

    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=len(items))
        for item in items:
            bar.update(task, description=describe(item))
            yield item
            bar.advance(task)
