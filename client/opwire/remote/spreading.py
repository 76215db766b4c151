"""Sends a validation's tasks in several requests at once, so that replicas can share them."""

import queue
import threading
from collections.abc import Callable, Sequence

import msgspec

from opwire_judge.messages.requests import ValidationRequest
from opwire_judge.messages.stream import ProgressMessage, ReportMessage
from opwire_kernels.errors import Busy, NotFound, TooLarge

from .streams import ValidationStreams

_MOST_REQUESTS = 32
_MOST_AT_ONCE = 8

_Event = tuple[range, ProgressMessage | ReportMessage | Exception]


def spread(
    streams: ValidationStreams, whole: ValidationRequest, show: Callable[[ProgressMessage], None]
) -> Sequence[tuple[range, ReportMessage]]:
    """For each request, the numbers of its tasks, and its report.

    The tasks are dealt out in turn, since neighbours cost about the same. A request that is too
    large, or that meets a replica from before this route, is left out.
    """
    total, count = len(whole.tasks), min(len(whole.tasks), _MOST_REQUESTS)
    waiting = [range(first, total, count) for first in reversed(range(count))]
    events: queue.SimpleQueue[_Event] = queue.SimpleQueue()
    done, ended = dict[range, float](), list[tuple[range, ReportMessage]]()
    running, most = 0, _MOST_AT_ONCE
    while waiting or running:
        while waiting and running < most:
            arguments = streams, whole, waiting.pop(), events
            threading.Thread(target=_send, args=arguments, daemon=True).start()
            running += 1
        share, event = events.get()
        if isinstance(event, ProgressMessage):
            done[share] = event.done
            show(ProgressMessage(sum(done.values()), total, event.text))
            continue
        running -= 1
        if isinstance(event, Busy) and running:
            # Our own requests may be what fills the server's queue.
            waiting.append(share)
            most = running
        elif isinstance(event, ReportMessage):
            done[share] = len(share)
            ended.append((share, event))
        elif not isinstance(event, NotFound | TooLarge):
            raise event
    return ended


def _send(
    streams: ValidationStreams,
    whole: ValidationRequest,
    share: range,
    events: "queue.SimpleQueue[_Event]",
) -> None:
    request = msgspec.structs.replace(whole, tasks=[whole.tasks[at] for at in share])
    try:
        events.put((share, streams.validate(request, lambda now: events.put((share, now)))))
    except Exception as error:
        events.put((share, error))
