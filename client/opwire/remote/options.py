"""Checks the options of `connect`, and puts them in the forms that httpx takes."""

import contextlib
import ipaddress
import os
import re
import ssl
from typing import TypeAlias

import httpx

from opwire_kernels import __version__
from opwire_kernels.errors import InvalidArgument, brief

Verify: TypeAlias = bool | str | os.PathLike[str] | ssl.SSLContext

_SERVE_PORT = 8000
_CONNECT_SECONDS = 5.0


class ConnectOptions:
    """How to reach one server. `url` holds no credentials, so errors and logs may show it."""

    def __init__(
        self,
        url: str | None,
        token: str | None,
        timeout: float | None,
        retries: int,
        verify: Verify,
    ) -> None:
        if not isinstance(retries, int) or retries < 0:
            raise InvalidArgument(f"expected 0 or more retries, got {brief(retries)}")
        self.retries = retries
        self.timeout = _timeout(timeout)
        given = _parse_url(os.environ.get("OPWIRE_URL", "") if url is None else url)
        self.url = str(given.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")
        self.is_loopback = _is_loopback(given.host)
        # Loading the authorities is slow, so plain HTTP gets a context that trusts none.
        secure = given.scheme == "https"
        self.tls = _tls(verify) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.headers = httpx.Headers(
            {
                b"Host": given.netloc,
                b"User-Agent": f"opwire/{__version__}".encode(),
                # Tensors hardly compress, and inflating them costs a copy.
                b"Accept-Encoding": b"identity",
            }
        )
        self.auth = httpx.Auth()
        token = _token(token)
        self.arguments = (str(given), token, timeout, retries, verify)
        """These make the same options again, whatever the environment then says."""
        if token:
            self.headers["Authorization"] = f"Bearer {token}"
        elif given.userinfo:
            self.auth = httpx.BasicAuth(given.username, given.password)


def _parse_url(text: object) -> httpx.URL:
    if not isinstance(text, str) or not (text := text.strip()):
        raise InvalidArgument(
            "expected the server's URL, such as http://gpu-box:8000, as an argument or in "
            f"OPWIRE_URL; got {'none' if isinstance(text, str) else type(text).__name__}"
        )
    # A password with one of /?# in it would be read as a port and a path, which errors show.
    ambiguous = re.search(r"(?s):.*[/?#].*@", re.sub(r"^\w+://", "", text))
    with contextlib.suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text if "://" in text else f"//{text}")
        if not url.scheme:
            url = url.copy_with(scheme="http", port=_SERVE_PORT if url.port is None else url.port)
        if _names_a_server(url) and not ambiguous:
            return url
    shown = re.sub(r"(?s)\?.*", "?...", re.sub(r"(?s)^(\w+://)?.*@", r"\1", text))
    advice = "; write / as %2F, ? as %3F and # as %23 in a password, and @ as %40 in a path"
    raise InvalidArgument(
        "expected the server's URL to be like host:port or http(s)://host:port/prefix, "
        f"got {brief(shown)}{advice if ambiguous else ''}"
    )


def _names_a_server(url: httpx.URL) -> bool:
    """httpx also parses other schemes, ports out of range, and hosts that sockets refuse."""
    host = url.raw_host.decode().encode("idna")
    return (
        url.scheme in ("http", "https")
        and bool(url.host)  # This decodes an international name, or raises.
        and (b":" in host or re.fullmatch(rb"[\w.-]+", host) is not None)
        and 0 <= (url.port or 0) < 1 << 16
        and not url.query
    )


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _token(token: str | None) -> str:
    token = os.environ.get("OPWIRE_TOKEN", "") if token is None else token
    if isinstance(token, str):
        # A token read from a file ends in a newline, and may start with a byte-order mark.
        token = token.removeprefix("\N{BYTE ORDER MARK}").strip()
    if not isinstance(token, str) or not token.isprintable():
        raise InvalidArgument("expected the token to be one line of text")
    return token


def _timeout(seconds: float | None) -> httpx.Timeout:
    if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
        raise InvalidArgument(f"expected a timeout above 0 s or None, got {brief(seconds)}")
    # `poll` takes its milliseconds in 32 bits.
    if seconds is None or seconds > 2e6:
        return httpx.Timeout(None, connect=_CONNECT_SECONDS)
    return httpx.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS))


def _tls(verify: Verify) -> ssl.SSLContext:
    if verify is True:
        # This trusts the system's authorities, where httpx would trust only certifi's.
        return ssl.create_default_context()
    if isinstance(verify, bool | ssl.SSLContext):
        return httpx.create_ssl_context(verify)
    try:
        if os.path.isdir(verify):
            return ssl.create_default_context(capath=verify)
        return ssl.create_default_context(cafile=verify)
    except OSError as error:
        raise InvalidArgument(f"cannot read certificates from {verify}: {error}") from None
