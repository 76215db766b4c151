"""Finds the declarations that one kernel needs, by following names from it."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence

from .declarations import Declaration, DeclarationReader, Entity
from .host_code import Side, SideFinder
from .local_names import local_uses
from .tokens import is_name

_LIBRARY_NAMESPACES = {"std", "cuda", "cub", "cooperative_groups", "nvcuda", "wmma"}


class KernelNeeds:
    """A name stands for all that has it, in any namespace, so no overload is ever lost.

    A source with no host side may leave `__device__` out, so there unmarked code is device code.
    """

    def __init__(
        self, texts: Sequence[str], reader: DeclarationReader, lacks_headers: bool
    ) -> None:
        self._texts = texts
        self._outer = reader.declarations
        self._namespaces = reader.namespaces | _LIBRARY_NAMESPACES
        self.declared = {name for each in self._outer for name in each.names}
        self._finder = SideFinder(texts, self.declared)
        self._sides = {each: self._finder.side(each) for each in self._outer}
        self._has_host_side = lacks_headers or any(
            side is Side.HOST and each.entity is Entity.FUNCTION
            for each, side in self._sides.items()
        )
        self.kernels = [each for each in self._outer if self._is_kernel(each)]
        # A reference for the CPU often has the kernel's own name.
        taken = {(each.scope, *each.names) for each in self.kernels}
        self._sides |= {x: Side.HOST for x in self._outer if self._is_namesake(x, taken)}
        self._by_name: dict[str, list[Declaration]] = defaultdict(list)
        for each in self._outer:
            for name in each.names * (not self._is_kernel(each)):
                self._by_name[name].append(each)
        self._kept: set[Declaration] = set()
        self._waiting: list[Declaration] = []
        """Members of kept classes, and declarations that no name leads to."""
        self.used: set[str] = set()
        """Every name in the code that is kept."""
        self._followed: set[tuple[str, bool]] = set()

    def unneeded(self, kernel: list[Declaration], name: Iterable[str]) -> list[Declaration]:
        """All that can go, given the kernel's declarations and the words of its name."""
        self._waiting = [each for each in self._outer if self._has_no_plain_name(each)]
        found = list(kernel)
        for word in filter(is_name, name):
            self.used.add(word)
            found += self._named(word, called=True) if word not in kernel[0].names else []
        while found:
            while found:
                found += self._keep(found.pop())
            found = [each for each in self._waiting if each not in self._kept and self._due(each)]
        return [
            each for each in dict.fromkeys(self._outer + self._waiting) if each not in self._kept
        ]

    def host_only(self) -> dict[str, Declaration]:
        """What the kept code names, but only the host side declares."""
        named = {name: self._by_name.get(name, []) for name in self.used}
        return {n: found[0] for n, found in named.items() if found and self._kept.isdisjoint(found)}

    def _is_kernel(self, declaration: Declaration) -> bool:
        is_function = declaration.entity is Entity.FUNCTION
        return is_function and "__global__" in self._finder.head(declaration)

    def _is_namesake(self, declaration: Declaration, taken: Container[object]) -> bool:
        is_unmarked = self._sides[declaration] is Side.UNMARKED
        return is_unmarked and (declaration.scope, *declaration.names) in taken

    def _has_no_plain_name(self, declaration: Declaration) -> bool:
        is_member = declaration.owner and declaration.owner not in self._namespaces
        is_function = declaration.entity is Entity.FUNCTION
        return declaration.names in ([], ["operator"]) or bool(is_function and is_member)

    def _keep(self, declaration: Declaration) -> list[Declaration]:
        """Keeps a declaration, and gives those that it names."""
        if declaration in self._kept:
            return []
        self._kept.add(declaration)
        texts, named = self._texts, []
        is_function = declaration.entity is Entity.FUNCTION
        local = set(local_uses(texts, declaration) if is_function else ())
        for at in self._own_tokens(declaration):
            if is_name(texts[at]):
                self.used.add(texts[at])
                if texts[at - 1] not in (".", "->") and at not in local:
                    named += self._named(texts[at], called=texts[at + 1] in ("(", "<"))
        return named

    def _own_tokens(self, declaration: Declaration) -> Iterator[int]:
        """Its positions, less those of its member functions, which are decided one by one."""
        at = declaration.start
        for member in declaration.members:
            yield from range(at, member.start)
            at = member.end
            if member.entity is Entity.FUNCTION:
                member.owner = next(iter(declaration.names), "")
                self._sides[member] = self._finder.side(member)
                self._waiting.append(member)
            else:
                yield from self._own_tokens(member)
        yield from range(at, declaration.end)

    def _named(self, name: str, called: bool) -> list[Declaration]:
        if (name, called) in self._followed:
            return []
        self._followed.add((name, called))
        found = [each for each in self._by_name.get(name, []) if not self._has_no_plain_name(each)]
        marked = [each for each in found if self._sides[each] is Side.DEVICE]
        unmarked = [each for each in found if self._sides[each] is Side.UNMARKED]
        if not self._has_host_side:
            return marked + unmarked
        # Here an unmarked name is most likely the host's, and only looks like one of the kernel's.
        return marked or [each for each in unmarked if called and each.entity is Entity.FUNCTION]

    def _due(self, declaration: Declaration) -> bool:
        """Whether what is kept so far may use a waiting declaration."""
        side, head = self._sides[declaration], self._finder.head(declaration)
        names = set(filter(is_name, head))
        if side is Side.HOST:
            return False
        if declaration.entity is Entity.USING_NAMESPACE:
            return names - {"using", "namespace"} <= self._namespaces | self.declared
        if declaration.entity is Entity.ASSERTION:
            return all(name in self.used or name in ("static_assert", "sizeof") for name in names)
        if declaration.entity is not Entity.FUNCTION:
            return False
        is_implicit = declaration.names[-1] in ("operator", declaration.owner, "begin", "end")
        is_called = is_implicit or "virtual" in head or declaration.names[-1] in self.used
        if declaration.owner or declaration.names != ["operator"]:
            return is_called and (declaration.owner in self.used or not declaration.owner)
        return all(name in self.used for name in names if self._is_class(name))

    def _is_class(self, name: str) -> bool:
        return any(each.entity is Entity.TYPE for each in self._by_name.get(name, []))
