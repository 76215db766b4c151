"""Which of a source's kernels a name means."""

from collections.abc import Sequence

from ....errors import CompileError, suggestion
from .declarations import Declaration


class KernelChoice:
    """`name` is the words of a kernel's name. Raises `CompileError` if no kernel has it."""

    def __init__(
        self, kernels: Sequence[Declaration], name: list[str], texts: Sequence[str]
    ) -> None:
        path = "".join(name).partition("<")[0].removeprefix("::")
        bare = path.rpartition("::")[2]
        named = [each for each in kernels if bare in each.names]
        if not named:
            raise CompileError(_absent(bare, kernels))
        self.full_names = list(dict.fromkeys(map(_full_name, named)))
        # If no namespace matches, a using-directive may still lead to the kernel.
        self._named = [each for each in named if _full_name(each) == path] or named
        self._special = [x for x in self._named if texts[x.start + 1 : x.start + 3] == ["<", ">"]]
        defined = [each for each in self._named if each.head_end < each.end]
        self.overloads = [each for each in defined if each not in self._special]

    def declarations(self, overload: int) -> list[Declaration]:
        """Those to compile. C++ has no name for one overload, so the others must go."""
        if len(self.overloads) < 2:
            return self._named
        return [self.overloads[overload], *self._special]


def _full_name(kernel: Declaration) -> str:
    return "::".join([*kernel.scope, *filter(None, [kernel.owner]), *kernel.names[-1:]])


def _absent(bare: str, kernels: Sequence[Declaration]) -> str:
    names = list(dict.fromkeys(map(_full_name, kernels)))
    listing = f"the source defines {', '.join(names[:20])}" if names else "none was found in it"
    hint = suggestion(bare, [name.rpartition("::")[2] for name in names])
    return f"no __global__ function has this name; {listing}{hint}"
