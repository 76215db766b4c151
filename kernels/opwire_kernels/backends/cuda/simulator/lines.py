"""Turns the places in a kernel's code that the runtime reports into the user's own lines."""

import re
import shutil
import subprocess
import tempfile

from ..headers import FILE_NAME

_MARK = re.compile(r"<site ([0-9a-f]+) (\d+)>")
# A relative name comes after the folder that it was compiled in.
_FRAME = re.compile(r"^(?:.*/opwire-compile-\w+/)?(.+):([1-9]\d*)", re.MULTILINE)
_OURS = re.compile(r"simulator/include/|^opwire/")


def with_lines(message: str, binary: bytes) -> str:
    """`message`, with a line in the place of each mark that native/launch.h put in it."""

    def line(mark: re.Match[str]) -> str:
        frames = (frame for frame in _frames(binary, mark[1]) if not _OURS.search(frame[0]))
        file, number = next(frames, (FILE_NAME, mark[2]))
        if number == "0":
            return "an unknown line"
        return f"line {number}" if file == FILE_NAME else f"line {number} of {file}"

    return _MARK.sub(line, message)


def _frames(binary: bytes, address: str) -> list[tuple[str, str]]:
    """The file and line at an address, and then those of each call that was inlined there."""
    program = shutil.which("addr2line") or shutil.which("llvm-addr2line")
    if program is None:
        return []
    with tempfile.NamedTemporaryFile(prefix="opwire-", suffix=".so") as file:
        file.write(binary)
        file.flush()
        done = subprocess.run([program, "-i", "-e", file.name, address], capture_output=True)
    return _FRAME.findall(done.stdout.decode(errors="replace"))
