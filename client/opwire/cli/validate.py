"""`opwire validate` and `opwire replay`."""

import contextlib
import functools
import importlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import opwire
from opwire.places import Place
from opwire_judge.text import exception_text
from opwire_kernels.dtypes import as_dtype
from opwire_kernels.errors import InvalidArgument, brief, suggestion
from opwire_kernels.ops import lookup

from . import common
from .common import DeviceName, TokenFile, Url, say
from .serve import own_server

if TYPE_CHECKING:
    from opwire_judge.reports.report import Report


def _function_option(text: str) -> Any:
    return typer.Option(metavar="MODULE:FUNCTION", help=text)


def _file_option(flag: str, text: str) -> Any:
    return typer.Option(flag, metavar="FILE", help=text)


Candidate = Annotated[str | None, _function_option("Judge this function instead of a device.")]
CandidateVjp = Annotated[str | None, _function_option("Its gradients. Default: its .vjp.")]


def validate(
    ops: Annotated[list[str] | None, typer.Argument(metavar="OP", help="Default: all.")] = None,
    url: Url = None,
    token_file: TokenFile = None,
    device: DeviceName = None,
    dtype: Annotated[
        list[str] | None,
        typer.Option("--dtype", metavar="T", help="May be repeated. Default: all."),
    ] = None,
    level: Annotated[
        str, typer.Option("--level", metavar="L", help="quick, standard or thorough.")
    ] = "standard",
    seed: Annotated[int | None, typer.Option(metavar="N", help="Default: a fresh one.")] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="WHAT", help="Accept signed-zero or flush-subnormals."),
    ] = None,
    slack: Annotated[float, typer.Option(metavar="X", help="Multiplies every budget.")] = 1.0,
    candidate: Candidate = None,
    candidate_vjp: CandidateVjp = None,
    reference: Annotated[str | None, _function_option("Your own op, in float64.")] = None,
    reference_vjp: Annotated[str | None, _function_option("Its gradients.")] = None,
    json: Annotated[Path | None, _file_option("--json", "Write a JSON report.")] = None,
    junit: Annotated[Path | None, _file_option("--junit", "Write JUnit XML.")] = None,
    html: Annotated[Path | None, _file_option("--html", "Write a page with plots.")] = None,
    failures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save each failure here, for replay.")
    ] = None,
) -> None:
    """Judge a device, or a function of yours, against the references.

    With no URL and no candidate, it starts a server on loopback and goes through that.
    """
    _refuse_both(candidate, url, device)
    # A slip in a name should not have to wait for a server to start.
    names = [lookup(name).name for name in _split(ops)]
    dtypes = list(map(as_dtype, _split(dtype))) or None
    for path in (json, junit, html, failures and failures / "probe"):
        if path:
            common.prepare_output(path)
    options: dict[str, Any] = {
        "candidate": _load(candidate),
        "candidate_vjp": _load(candidate_vjp),
        "reference": _load(reference),
        "reference_vjp": _load(reference_vjp),
        "level": level,
    }
    with contextlib.nullcontext() if candidate else _place(url, device, token_file) as place:
        options |= {"place": place, "seed": seed, "slack": slack, "allow": _split(allow)}
        report = opwire.validate(names, dtypes=dtypes, **options)
    for path, write in ((json, report.to_json), (junit, report.to_junit), (html, report.to_html)):
        if path:
            write(path)
    saved = report.save_failures(failures) if failures else []
    _show(report)
    for path in saved:
        say(f"saved {path}")
    if report.failures and not failures:
        say(f"add --seed {report.seed} --failures DIR to save these cases for `opwire replay`")
    _finish(report)


def replay(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Saved by validate --failures.")],
    url: Url = None,
    token_file: TokenFile = None,
    device: DeviceName = None,
    candidate: Candidate = None,
    candidate_vjp: CandidateVjp = None,
) -> None:
    """Run a saved failure again.

    It runs on the kind of device that failed, unless --device or --candidate says otherwise.
    """
    from opwire.validation import device_subject
    from opwire_judge import runs, saved
    from opwire_judge.subjects import FunctionSubject

    _refuse_both(candidate, url, device)
    if candidate_vjp is not None and candidate is None:
        raise InvalidArgument("--candidate-vjp needs a --candidate")
    function, vjp = _load(candidate), _load(candidate_vjp)
    failure = saved.load(file)
    say(f"this case failed on {failure.subject}")
    if function is not None:
        report = runs.replay(failure, FunctionSubject(function, vjp))
    else:
        if failure.device is None:
            say("no --candidate is given, so it runs on a device instead")
        with common.open_place(url, device or failure.device, token_file) as place:
            report = runs.replay(failure, device_subject(place))
    _show(report)
    _finish(report)


def _refuse_both(candidate: str | None, url: str | None, device: str | None) -> None:
    if candidate is not None and (url or device):
        raise InvalidArgument(
            "--candidate runs in this process and takes no --url or --device; "
            "a candidate that calls `connect()` reads OPWIRE_URL"
        )


def _place(
    url: str | None, device: str | None, token_file: Path | None
) -> contextlib.AbstractContextManager[Place]:
    if common.server_url(url) is None:
        if common.has_server():
            return own_server(device)
        say("the server extra is not installed, so this runs in process, not over HTTP")
    return common.open_place(url, device, token_file)


def _split(values: list[str] | None) -> list[str]:
    """Repeated values, each of which may itself be a list with commas."""
    return [part.strip() for value in values or () for part in value.split(",")]


def _load(target: str | None) -> Any:
    """The function named `module:function`. The module may be given as a file's path."""
    if target is None:
        return None
    name, _, attribute = target.rpartition(":")
    if not name or not attribute:
        raise InvalidArgument(f"expected module:function, got {brief(target)}")
    folder = os.getcwd()
    if name.endswith(".py"):
        file = Path(name).resolve(strict=True)
        folder, name = str(file.parent), file.stem
    if sys.path[:1] != [folder]:
        sys.path.insert(0, folder)
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise InvalidArgument(f"cannot import {name!r}: {exception_text(error)}") from None
    try:
        function = functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        hint = suggestion(attribute, dir(module))
        raise InvalidArgument(f"module {name!r} has no {attribute!r}{hint}") from None
    if not callable(function):
        raise InvalidArgument(f"expected {target} to be a function, got {brief(function)}")
    return function


def _show(report: "Report") -> None:
    from rich.console import Console

    from opwire_judge.reports.render.terminal import render

    console = Console()
    with console.capture() as capture:
        console.print(render(report), soft_wrap=True)
    common.show(capture.get().removesuffix("\n"))


def _finish(report: "Report") -> None:
    if not report.ok:
        raise typer.Exit(common.CHECK_FAILED if report.failures else common.COULD_NOT_RUN)
