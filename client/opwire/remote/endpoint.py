"""Where a server is and how to address it: URL, credentials, proxy and TLS."""

import base64
import ipaddress
import os
import re
import ssl
from typing import TypeAlias
from urllib.parse import SplitResult, quote, unquote, urlsplit

from opwire_kernels import __version__
from opwire_kernels.errors import InvalidArgument, brief
from opwire_kernels.wire import MEDIA_TYPE

Verify: TypeAlias = bool | str | os.PathLike[str] | ssl.SSLContext

_SERVE_PORT = 8000
_PORTS = {"http": 80, "https": 443}


class Endpoint:
    """A server's address. `url` and `label` hold no secret, and are what errors may show."""

    def __init__(self, url: str | None, token: str | None, verify: Verify = True) -> None:
        text = os.environ.get("OPWIRE_URL", "") if url is None else url
        if not isinstance(text, str) or not text.strip():
            raise InvalidArgument(
                "expected the server's URL, such as http://gpu-box:8000, as an argument or in "
                f"OPWIRE_URL; got {'none' if isinstance(text, str) else type(text).__name__}"
            )
        parts, self.host, port = _split(text.strip(), "the server's URL", _SERVE_PORT)
        self._authority = _authority(self.host, port)
        netloc = self._authority.removesuffix(f":{_PORTS[parts.scheme]}")
        path = quote(parts.path.rstrip("/"), safe="/%:@!$&'()*+,;=")
        self.url = self.label = f"{parts.scheme}://{netloc}{path}"
        self.tls = _tls_context(verify) if parts.scheme == "https" else None
        self.address = self.host, port
        """Where to connect: the server, or the proxy in front of it."""
        self.tunnel: bytes | None = None
        """The request that makes the proxy relay TLS, where one is needed."""

        self._prefix = path
        self._headers = f"Host: {netloc}\r\nUser-Agent: opwire/{__version__}\r\n"
        self._headers += _bearer(token) or _basic("Authorization", parts)
        if proxy := _proxy_for(parts.scheme, self.host, port):
            self._go_through(proxy)

    def _go_through(self, proxy: str) -> None:
        parts, host, port = _split(proxy, "the proxy (NO_PROXY avoids it)", 80, ("http",))
        self.address = host, port
        self.label = f"{self.url} (through the proxy at {_authority(host, port)})"
        credentials = _basic("Proxy-Authorization", parts)
        if self.tls:
            lines = f"CONNECT {self._authority} HTTP/1.1\r\nHost: {self._authority}\r\n"
            self.tunnel = f"{lines}{credentials}\r\n".encode()
        else:
            self._prefix = self.url
            self._headers += credentials

    def head(self, route: str, length: int | None) -> bytes:
        """The head of a POST with a body of `length` bytes, or of a GET."""
        start = f"{self._prefix}{route} HTTP/1.1\r\n{self._headers}"
        if length is None:
            return f"GET {start}\r\n".encode()
        return (
            f"POST {start}Content-Type: {MEDIA_TYPE}\r\nContent-Length: {length}\r\n\r\n".encode()
        )


def _split(
    url: str, what: str, bare_port: int, schemes: tuple[str, ...] = ("http", "https")
) -> tuple[SplitResult, str, int]:
    """The parts, host and port of `url`. Without a scheme it is HTTP, by default on `bare_port`."""
    bare = "://" not in url
    try:
        parts = urlsplit(f"http://{url}" if bare else url)
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        if parts.scheme in schemes and re.fullmatch(r"[\w.:%-]+", host) and not parts.query:
            return (
                parts,
                host,
                (bare_port if bare else _PORTS[parts.scheme]) if port is None else port,
            )
    except ValueError:
        pass
    shown = re.sub(r"\?.*", "?...", re.sub(r"(?s)^(\w+://)?.*@", r"\1", url))
    forms = " or ".join(f"{scheme}://host:port/prefix" for scheme in schemes)
    raise InvalidArgument(f"expected {what} to be like host:port or {forms}, got {brief(shown)}")


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _bearer(token: str | None) -> str:
    token = os.environ.get("OPWIRE_TOKEN", "") if token is None else token
    # A token read from a file ends in a newline.
    if not isinstance(token, str) or not (token := token.strip()).isprintable():
        raise InvalidArgument("expected the token to be one line of text")
    return f"Authorization: Bearer {token}\r\n" if token else ""


def _basic(header: str, parts: SplitResult) -> str:
    if parts.username is None:
        return ""
    secret = unquote(f"{parts.username}:{parts.password or ''}")
    return f"{header}: Basic {base64.b64encode(secret.encode()).decode()}\r\n"


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _proxy_for(scheme: str, host: str, port: int) -> str | None:
    """The proxy that the environment names. A proxy's loopback is not ours, so never for that."""
    if _is_this_machine(host):
        return None
    import urllib.request

    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    return None if not proxy or urllib.request.proxy_bypass(f"{host}:{port}") else proxy


def _tls_context(verify: Verify) -> ssl.SSLContext:
    if isinstance(verify, ssl.SSLContext):
        return verify
    if isinstance(verify, bool):
        context = ssl.create_default_context()
        if not verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context
    try:
        if os.path.isdir(verify):
            return ssl.create_default_context(capath=verify)
        return ssl.create_default_context(cafile=verify)
    except OSError as error:
        raise InvalidArgument(f"cannot read certificates from {verify}: {error}") from None
