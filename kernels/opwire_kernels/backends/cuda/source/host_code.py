"""Tells the declarations that are for the host from those that device code may use."""

import enum
import functools
import re
from collections.abc import Iterator, Sequence

from .. import headers
from .brackets import PairedTokens
from .declarations import Declaration, DeclarationReader, Entity
from .includes import IncludeFinder
from .preprocessor import Preprocessor

_ON_DEVICE = {"__device__", "__global__", "__shared__", "__constant__", "__managed__"}
_HOST_WORDS = {"<<<", "throw", "try", "FILE"}
_HOST_NAMESPACES = {"torch", "at", "c10", "py", "pybind11", "tensorflow", "paddle", "tvm", "boost"}
_HOST_STD = re.compile(
    r"vector|w?string(_view)?|to_string|c(out|err|in)|endl|(unordered_)?(map|set)|list|deque"
    r"|function|\w+_error|exception|invalid_argument|(make_)?(shared|unique)(_ptr)?|optional"
    r"|chrono|\w*stream|thread|mutex|atomic|once_flag|mt19937\w*|random_device|\w+_distribution"
)
_HOST_CALL = re.compile(
    r"(cu|cuda|cublas|cudnn|cufft|cusparse|nccl|nvtx)[A-Z]\w*|(TORCH|AT|PYBIND11)_\w+"
    r"|[mc]alloc|free|s?rand|exit|abort|getenv|ato[fil]|f(open|printf|flush)|sn?printf"
)
_HOST_TYPE = re.compile(r"(cuda|cublas|cudnn|cufft|cusparse|nccl)[A-Z]\w*_t|cudaDeviceProp")


@functools.cache
def _names_in_std() -> frozenset[str]:
    preprocessor = Preprocessor(IncludeFinder({}, 0))
    preprocessor.read("#define __cplusplus 202002\n" + headers.text("std.h"), "std.h")
    declarations = DeclarationReader(PairedTokens(preprocessor.joined)).declarations
    return frozenset(["initializer_list", *(name for each in declarations for name in each.names)])


class Side(enum.Enum):
    DEVICE = enum.auto()
    HOST = enum.auto()
    UNMARKED = enum.auto()
    """A function or a variable that nvcc would give to the host, but that could be for a device."""


class SideFinder:
    """Judges a declaration by its qualifiers, and by whether it uses what only a host has."""

    def __init__(self, texts: Sequence[str], declared: set[str]) -> None:
        self._texts = texts
        self._declared = declared

    def head(self, declaration: Declaration) -> Sequence[str]:
        return self._texts[declaration.start : declaration.head_end]

    def side(self, declaration: Declaration) -> Side:
        head, entity = self.head(declaration), declaration.entity
        if entity is Entity.UNUSABLE or declaration.names == ["main"]:
            return Side.HOST
        if "__global__" in head:
            return Side.DEVICE
        if entity is Entity.TYPE or not _ON_DEVICE.isdisjoint(head):
            # An overload or a specialisation for a type that is absent could never be chosen.
            absent = any(self._absent_names(declaration.start, declaration.head_end))
            return Side.HOST if absent else Side.DEVICE
        if self._uses_host(declaration) or self._imports_absent_name(head):
            return Side.HOST
        if entity not in (Entity.FUNCTION, Entity.VARIABLE) or "constexpr" in head:
            return Side.DEVICE
        if "__host__" in head:
            return Side.HOST
        return Side.DEVICE if entity is Entity.VARIABLE and "const" in head else Side.UNMARKED

    def _imports_absent_name(self, head: Sequence[str]) -> bool:
        """As `using std::count;` does, which a kernel's own `count` would otherwise keep."""
        return list(head[:3]) == ["using", "std", "::"] and head[3] not in _names_in_std()

    def _uses_host(self, declaration: Declaration) -> bool:
        texts, span = self._texts, range(declaration.start, declaration.end)
        for at in span:
            text = texts[at]
            if text in self._declared or texts[at - 1] in (".", "->"):
                continue
            if text in _HOST_WORDS or (texts[at + 1] == "(" and _HOST_CALL.fullmatch(text)):
                return True
            if declaration.entity is not Entity.ALIAS and _HOST_TYPE.fullmatch(text):
                return True
        return any(self._absent_names(span.start, span.stop))

    def _absent_names(self, start: int, end: int) -> Iterator[str]:
        """The names of host libraries, such as `at::Tensor` and `std::vector`."""
        texts = self._texts
        for at in range(start, end):
            if texts[at + 1] != "::" or texts[at - 2 : at] == ["cuda", "::"]:
                continue
            last = at + 2
            while texts[last + 1] == "::" and texts[last] not in self._declared:
                last += 2
            if texts[at] in _HOST_NAMESPACES and texts[last] not in self._declared:
                yield texts[last]
            elif texts[at] == "std" and _HOST_STD.fullmatch(texts[at + 2]):
                yield texts[at + 2]
