"""A cache with a bound on what it holds."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from .locks import fork_safe_lock

Item = TypeVar("Item")


class BoundedCache(Generic[Item]):
    """Drops the least recently used items once their weights pass `capacity`. Thread-safe."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._items: OrderedDict[Hashable, tuple[Item, int]] = OrderedDict()
        self._lock = fork_safe_lock()
        self.hits = self.misses = 0

    def __len__(self) -> int:
        return len(self._items)

    def get(self, key: Hashable) -> Item | None:
        # No lock on this hot path: each step is atomic, and an eviction in between is a miss.
        try:
            self._items.move_to_end(key)
            item = self._items[key][0]
        except KeyError:
            self.misses += 1
            return None
        self.hits += 1
        return item

    def put(self, key: Hashable, item: Item, weight: int = 1) -> None:
        """The newest item stays even if it alone is over the capacity."""
        with self._lock:
            if key not in self._items:
                self._items[key] = item, weight
                self._room -= weight
            while self._room < 0 and len(self._items) > 1:
                self._room += self._items.popitem(last=False)[1][1]
