"""What becomes of each `#include`: it is the user's own, NVIDIA's, built in, or left out."""

import posixpath
import re
from collections.abc import Mapping

from .. import headers

_NVIDIA = re.compile(
    r"cuda_(fp\d+|bf16|pipeline\w*|awbarrier\w*)\.h|mma\.h|cuComplex\.h"
    r"|cooperative_groups(\.h|/\w+\.h)|cuda/[\w/.]+|thrust/(pair|tuple|complex|functional)\.h"
    r"|cub/(cub|version|util_(type|ptx|arch|math|macro)|(block|warp|thread|iterator)/\w+)\.cuh"
)
_PYTORCH = re.compile(r"(torch|ATen|c10|THC)/.*")
PYTORCH_HEADER = "opwire/pytorch.h"


class IncludeFinder:
    """Finds the headers that are read with the source, and keeps lists of the others."""

    def __init__(self, own: Mapping[str, str], cub_version: int) -> None:
        self._cub_version = cub_version
        self._own = {posixpath.normpath(name): text for name, text in own.items()}
        self.nvidia: list[str] = []
        self.left_out: list[str] = []

    def text(self, header: str) -> str:
        return headers.text("pytorch.h") if header == PYTORCH_HEADER else self._own[header]

    def definitions(self, name: str) -> list[str]:
        """The macros of one of NVIDIA's headers by which sources learn that they have it."""
        if types := re.fullmatch(r"cuda_(fp\d+|bf16)\.h", name):
            return [f"__CUDA_{types[1].upper()}_TYPES_EXIST__"]
        return [f"CUB_VERSION {self._cub_version}"] if name.startswith("cub/") else []

    def has(self, name: str, including: str) -> bool:
        return _is_offered(name) or self._own_header(name, including) is not None

    def find(self, name: str, including: str) -> str | None:
        """The header to read in the place of `name`, which the file `including` asks for."""
        if (own := self._own_header(name, including)) is not None:
            return own
        if name not in headers.BUILT_IN:
            listed = self.nvidia if _is_offered(name) else self.left_out
            listed += [name] * (name not in listed)
        return PYTORCH_HEADER if _PYTORCH.fullmatch(name) else None

    def _own_header(self, name: str, including: str) -> str | None:
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(including), name))
        for path in (beside, posixpath.normpath(name)):
            # A header called math.h that includes <math.h> does not mean itself.
            if path in self._own and not (path == including and _is_offered(name)):
                return path
        if _is_offered(name) or _PYTORCH.fullmatch(name):
            return None
        # There are no search paths, so one path may have folders in front that the other lacks.
        tail = "/" + re.sub(r"^(\.\.?/)+", "", name)
        near = [p for p in self._own if f"/{p}".endswith(tail) or tail.endswith(f"/{p}")]
        return near[0] if len(near) == 1 and near[0] != including else None


def _is_offered(name: str) -> bool:
    return name in headers.BUILT_IN or bool(_NVIDIA.fullmatch(name))
