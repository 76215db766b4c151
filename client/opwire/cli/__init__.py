"""The `opwire` command. Exit status: 0 passed, 1 a check failed, 2 could not run."""

import io
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated

import typer

import opwire_kernels
from opwire_kernels.errors import OpwireError

from . import describe, run, serve, validate
from .common import COULD_NOT_RUN, say


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command line, and always ends in SystemExit."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _app(serving=arguments[:1] == ["serve"])(arguments, prog_name="opwire")
    except OpwireError as error:
        request = f" (request id {error.request_id})" if error.request_id else ""
        say(f"error: {error}{request}")
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    except MemoryError as error:
        say(f"error: out of memory. {error}")
    except Exception:
        # A defect of ours. Python would exit with 1, which here means that a check failed.
        traceback.print_exc()
    sys.exit(COULD_NOT_RUN)


def _app(serving: bool) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        # Plain help: it is quicker to start, and no flag is cut short to fit a box.
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_options)
    # Only `serve` pays for importing the server, or needs it installed.
    app.command("serve")(serve.command() if serving else serve.serve)
    for command in (validate.validate, validate.replay, run.run, describe.ops, describe.info):
        app.command()(command)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"opwire {opwire_kernels.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Run tensor ops here or on another machine's GPU, and learn whether they are right.

    Exit status: 0 passed, 1 a check failed, 2 could not run.
    """
