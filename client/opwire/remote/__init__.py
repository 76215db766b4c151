"""Executors that run jobs on an opwire server.

From the top down, `executors` calls `batching`, which fits jobs into requests; `session`, which
retries them; and `senders`, which hands them to httpx. The layers are written once, as
coroutines, and only a sender knows whether it blocks a thread or yields to asyncio.
"""

from .executors import AsyncRemoteExecutor, RemoteExecutor

__all__ = ["AsyncRemoteExecutor", "RemoteExecutor"]
