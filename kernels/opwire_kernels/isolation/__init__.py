"""Supervised child processes, and memory shared with them.

Every child imports this package first, so it uses the standard library alone.
"""

from .channel import Channel
from .child import Child, ChildDied
from .memory import SharedMemory
from .sandbox import Sandbox

__all__ = ["Channel", "Child", "ChildDied", "Sandbox", "SharedMemory"]
