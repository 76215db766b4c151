"""A progress bar that shows only on a terminal, and leaves nothing behind."""

import contextlib
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TypeVar

from ...messages.stream import ProgressMessage
from ...text import printable

Item = TypeVar("Item")


def tracked(
    items: Sequence[Item], describe: Callable[[Item], str], wanted: bool
) -> Generator[Item, None, None]:
    with progress_bar(wanted) as show:
        for done, item in enumerate(items):
            show(ProgressMessage(done, len(items), describe(item)))
            yield item


@contextlib.contextmanager
def progress_bar(wanted: bool) -> Iterator[Callable[[ProgressMessage], None]]:
    """Gives a function that shows how much is done, and what is under way."""
    if not (wanted and sys.stderr is not None and sys.stderr.isatty()):
        yield lambda now: None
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
        task = bar.add_task("", total=None)
        yield lambda now: bar.update(
            task, completed=now.done, total=now.total, description=printable(now.text)
        )
