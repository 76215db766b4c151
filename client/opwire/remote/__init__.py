"""Executors that run jobs on an opwire server.

From the top down: `executors`, `batching` (fitting jobs into requests), `session` (retries and
refusals), `connection` (HTTP/1.1). All of it is written once, as coroutines, and only
`waiting` knows whether they block a thread or yield to asyncio.
"""

from .executors import AsyncRemoteExecutor, RemoteExecutor

__all__ = ["AsyncRemoteExecutor", "RemoteExecutor"]
