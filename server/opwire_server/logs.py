"""Logs: one JSON object a line, on standard error."""

import contextlib
import json
import logging
import threading
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime

logger = logging.getLogger("opwire.server")

_STDERR = 2
_BACKLOG = 10_000
_FLUSH_SECONDS = 0.05


def log(level: int, event: str, **fields: object) -> None:
    if logger.isEnabledFor(level):
        # `logger.log` would walk the stack to find a caller, which we do not print.
        record = logging.LogRecord(logger.name, level, "", 0, event, None, None)
        record.fields = fields
        logger.handle(record)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _BackgroundHandler(logging.Handler):
    """Writes from a thread, so that a full pipe costs the oldest lines and not the service."""

    def __init__(self) -> None:
        super().__init__()
        self._records: deque[logging.LogRecord] = deque(maxlen=_BACKLOG)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._write, name="log", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        self._records.append(record)

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(timeout=1)

    def _write(self) -> None:
        # This avoids `sys.stderr`, since a thread stuck holding its lock would hang the exit.
        with open(_STDERR, "w", closefd=False) as stream:
            while not self._stopping.wait(_FLUSH_SECONDS) or self._records:
                with contextlib.suppress(OSError):
                    for _ in range(len(self._records)):
                        stream.write(self.format(self._records.popleft()) + "\n")
                    stream.flush()


@contextlib.contextmanager
def json_logs(level: str) -> Iterator[None]:
    """Sends our records, and other libraries' warnings, to standard error."""
    handler = _BackgroundHandler()
    handler.setFormatter(JsonFormatter())
    logger.setLevel(level.upper())
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        handler.stop()
