"""`opwire serve`. Its flags are the fields of the server's settings."""

import contextlib
import inspect
import secrets
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

import opwire
from opwire.places import Place
from opwire_kernels.errors import InvalidArgument

from .common import has_server, why_no_server

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from opwire_server.settings import Settings


def serve() -> None:
    """Serve this machine's devices over HTTP.

    Each flag has a variable too: OPWIRE_PORT for --port, and so on. A flag wins over its variable.
    OPWIRE_TOKEN, or --token-file, sets the token that clients must send.
    """


def command() -> Callable[..., None]:
    """Builds the `serve` command, with one option for each setting."""
    if not has_server():
        raise InvalidArgument(why_no_server())
    import opwire_server
    from opwire_server.settings import Settings

    def start(**flags: Any) -> None:
        given = {name: value for name, value in flags.items() if value is not None}
        opwire_server.serve(_settings(given))

    # A token on the command line would show in every process listing.
    fields = {name: field for name, field in Settings.model_fields.items() if name != "token"}
    options = [_option(name, field) for name, field in fields.items()]
    vars(start)["__signature__"] = inspect.Signature(options)
    start.__annotations__ = {option.name: option.annotation for option in options}
    start.__doc__ = serve.__doc__
    return start


@contextlib.contextmanager
def own_server(device: str | None) -> Iterator[Place]:
    """Starts a server on loopback for the length of the block, and gives a place on it."""
    import opwire_server

    token = secrets.token_urlsafe()
    # A variable that is set for a public server must not lock us out of this one.
    settings = _settings({"device": device or "auto", "token": token, "token_file": None})
    with opwire_server.background(settings) as url, opwire.connect(url, token=token) as place:
        yield place


def _flag(name: object) -> str:
    return "--" + str(name).replace("_", "-")


def _option(name: str, field: "FieldInfo") -> inspect.Parameter:
    """Values stay text, so that the settings parse a flag just as they parse its variable."""
    is_switch = field.annotation is bool
    default = "" if is_switch or field.default is None else f" [default: {field.default}]"
    metavar = None if is_switch else "VALUE"
    option = typer.Option(_flag(name), help=f"{field.description}{default}", metavar=metavar)
    annotation = Annotated[bool | None, option] if is_switch else Annotated[str | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _settings(given: dict[str, Any]) -> "Settings":
    from pydantic import ValidationError

    from opwire_server.settings import Settings

    try:
        return Settings(**given)
    except ValidationError as error:
        # `str(error)` would quote the input, which may hold the token.
        problems = []
        for problem in error.errors():
            message = problem["msg"].removeprefix("Value error, ")
            for name in problem["loc"][:1]:
                source = _flag(name) if name in given else f"OPWIRE_{str(name).upper()}"
                message = f"{source}: {message}"
            problems.append(message)
        raise InvalidArgument("; ".join(problems)) from None
