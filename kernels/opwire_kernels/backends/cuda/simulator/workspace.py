"""Runs the host's compiler within limits, in a folder that cannot outlive this process."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Self, cast

from ....errors import CompileError
from ..compile_limits import CompileLimits, says_out_of_memory

# It reads the compiler's process group, and then waits for the pipe to close, which this
# process's death does too. It is in a session of its own, so what kills this process spares it.
_JANITOR = """
while read -r line; do group=$line; done
[ -z "$group" ] || kill -s KILL -- "-$group"
rm -rf -- "$0" || { sleep 1; rm -rf -- "$0"; }
"""
# In KiB, and in blocks of 512 bytes. A lower limit that is already in force stays.
_LIMITED = 'ulimit -c 0; ulimit -d "$1" 2>&-; ulimit -f "$2" 2>&-; shift 2; exec "$@"'
_FILE_TOO_LARGE = re.compile(r"File size limit exceeded|File too large|file size", re.IGNORECASE)
_LOG_BYTES = 1 << 20


class CompilerWorkspace:
    """A context manager. When it ends, the compiler and all that it started and wrote are gone."""

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="opwire-compile-"))
        try:
            self._janitor = subprocess.Popen(
                ["/bin/sh", "-c", _JANITOR, self.folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
        except OSError:
            self.folder.rmdir()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._janitor.communicate()

    def run(self, command: Sequence[str], text: str, limits: CompileLimits | None) -> None:
        """Gives `text` to `command` as its input. Raises `CompileError` with its output."""
        if limits:
            sizes = limits.memory_bytes >> 10, limits.file_bytes >> 9
            command = ["/bin/sh", "-c", _LIMITED, "sh", *map(str, sizes), *command]
        (self.folder / "input").write_bytes(text.encode())
        with open(self.folder / "input", "rb") as source, open(self.folder / "log", "w+b") as log:
            status = self._wait_for(command, source, log, limits)
            log.seek(0)
            output = log.read(_LOG_BYTES).decode(errors="replace").strip()
        if not status:
            return
        if limits and _FILE_TOO_LARGE.search(output):
            raise limits.too_much_disk()
        if limits and says_out_of_memory(output):
            raise limits.too_much_memory()
        raise CompileError(output)

    def _wait_for(
        self,
        command: Sequence[str],
        source: IO[bytes],
        log: IO[bytes],
        limits: CompileLimits | None,
    ) -> int:
        environment = {**os.environ, "LC_ALL": "C", "TMPDIR": str(self.folder)}
        with subprocess.Popen(
            command,
            stdin=source,
            stdout=log,
            stderr=log,
            cwd=self.folder,
            env=environment,
            process_group=0,
        ) as process:
            pipe = cast(IO[bytes], self._janitor.stdin)
            try:
                pipe.write(b"%d\n" % process.pid)
                return process.wait(limits.seconds if limits else None)
            except subprocess.TimeoutExpired:
                raise cast(CompileLimits, limits).too_slow() from None
            finally:
                if process.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                # Soon that number may be another group's.
                pipe.write(b"\n")
