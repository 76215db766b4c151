"""NVRTC's C interface."""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

from ...errors import CompileError


class NvrtcCalls:
    """Raises `CompileError` when a call fails. Threads may share it, and compile side by side."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        library.nvrtcGetErrorString.restype = c_char_p

    def version(self) -> tuple[int, int]:
        major, minor = c_int(), c_int()
        self._call("Version", byref(major), byref(minor))
        return major.value, minor.value

    def architectures(self) -> list[int]:
        count = c_int()
        self._call("GetNumSupportedArchs", byref(count))
        known = (c_int * count.value)()
        self._call("GetSupportedArchs", known)
        return list(known)

    @contextlib.contextmanager
    def compiled(self, text: str, flags: Sequence[str], names: Sequence[str]) -> Iterator[c_void_p]:
        """A compiled program, which lasts as long as the block. An error holds its log."""
        program = c_void_p()
        self._call("CreateProgram", byref(program), text.encode(), b"unit.cu", 0, None, None)
        try:
            for name in names:
                self._call("AddNameExpression", program, name.encode())
            options = (c_char_p * len(flags))(*(flag.encode() for flag in flags))
            self._call("CompileProgram", program, len(flags), options)
            yield program
        except CompileError as error:
            raise CompileError(self.text(program, "ProgramLog").strip() or error.message) from None
        finally:
            self._call("DestroyProgram", byref(program))

    def output(self, program: c_void_p, kind: str) -> bytes:
        """The program's "CUBIN", "PTX" or "ProgramLog"."""
        size = c_size_t()
        self._call(f"Get{kind}Size", program, byref(size))
        content = ctypes.create_string_buffer(size.value)
        self._call(f"Get{kind}", program, content)
        return content.raw

    def text(self, program: c_void_p, kind: str) -> str:
        return self.output(program, kind).removesuffix(b"\0").decode(errors="replace")

    def symbol(self, program: c_void_p, name: str) -> str:
        lowered = c_char_p()
        self._call("GetLoweredName", program, name.encode(), byref(lowered))
        return (lowered.value or b"").decode()

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, f"nvrtc{function}")(*arguments):
            raise CompileError(f"{self._library.nvrtcGetErrorString(status).decode()} ({status})")
