"""Who may call the server, and the settings under which it refuses to start."""

import hashlib
import hmac
import ipaddress
import json

from opwire_kernels.errors import InvalidArgument, Unauthorized

from .settings import Settings

_HOW = "set OPWIRE_TOKEN or pass --token-file"


class TokenCheck:
    """Checks clients' tokens against the server's.

    Making it raises `InvalidArgument` for settings that would expose the machine by accident.
    """

    def __init__(self, settings: Settings) -> None:
        token = _read_token(settings)
        if token is None and settings.allow_kernels:
            raise InvalidArgument(
                "--allow-kernels lets clients run any code here, so it needs a token, even on "
                f"loopback and with --no-auth: {_HOW}"
            )
        if token is None and not settings.no_auth and not _is_loopback(settings.host):
            raise InvalidArgument(
                f"refusing to listen on {settings.host!r} without a token: {_HOW}, "
                "or pass --no-auth if only trusted clients can reach this address"
            )
        self._digest = None if token is None else _digest(token)
        self.is_needed = token is not None

    def check(self, authorization: bytes) -> None:
        """Raises `Unauthorized` unless this header has the token. An absent header is empty."""
        if self._digest is None:
            return
        scheme, _, token = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            raise Unauthorized(
                "this server needs a token, sent as `Authorization: Bearer TOKEN`; opwire's "
                "clients take it from OPWIRE_TOKEN, `token=` or --token-file"
            )
        if not hmac.compare_digest(_digest(token.strip()), self._digest):
            raise Unauthorized("the token is not this server's")


def _digest(token: bytes) -> bytes:
    """Digests have one length, so comparing them does not give away the token's."""
    return hashlib.sha256(token).digest()


def _read_token(settings: Settings) -> bytes | None:
    if settings.token_file is not None:
        source = f"--token-file {settings.token_file}"
        try:
            content = settings.token_file.read_bytes()
            # Windows PowerShell saves UTF-16, with a byte-order mark.
            token = content.decode(json.detect_encoding(content))
        except UnicodeDecodeError:
            raise InvalidArgument(f"expected UTF-8 text as the token in {source}") from None
        except OSError as error:
            raise InvalidArgument(f"cannot read {source}: {error.strerror}") from None
    elif settings.token is not None:
        source = "OPWIRE_TOKEN"
        token = settings.token.get_secret_value()
    else:
        return None
    token = token.removeprefix("\N{BYTE ORDER MARK}").strip()
    if not token:
        raise InvalidArgument(f"expected a token in {source}, but it is empty")
    if not token.isprintable():
        raise InvalidArgument(f"expected one line of UTF-8 text as the token in {source}")
    return token.encode()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
