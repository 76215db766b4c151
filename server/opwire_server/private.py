"""A server of one's own, in a child process."""

import contextlib
import pickle
from collections.abc import Iterator

from opwire_kernels.errors import Internal, OpwireError
from opwire_kernels.isolation import Child

from .settings import Settings

_PRIVATE = {
    "host": "127.0.0.1",
    "port": 0,
    "tls_cert": None,
    "tls_key": None,
    "log_level": "warning",
}


@contextlib.contextmanager
def background(settings: Settings | None = None) -> Iterator[str]:
    """Runs a server in a child process for the length of a `with` block, and gives its URL.

    The server listens on a free loopback port without TLS, and logs only warnings and errors.

    Args:
        settings: The server's other settings. By default they come from the environment.

    Example:
        >>> from opwire_server import Settings, background
        >>> with background(Settings(device="cpu", token="secret")) as url:
        ...     with ow.connect(url, token="secret") as place:
        ...         place.neg(np.array([1, 2])).tolist()
        [-1, -2]
    """
    message = pickle.dumps((settings or Settings()).model_copy(update=_PRIVATE))
    with contextlib.closing(Child(f"{__package__}.running:serve_parent")) as child:
        try:
            child.channel.send(message)
            answer = pickle.loads(child.channel.receive())
        except EOFError:
            raise Internal(f"the server {child.cause_of_death()} while it was starting") from None
        if isinstance(answer, OpwireError):
            raise answer
        yield answer
