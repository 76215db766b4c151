"""`opwire validate` and `opwire replay`."""

import contextlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import opwire
from opwire.places import Place
from opwire_kernels.dtypes import as_dtype
from opwire_kernels.errors import InvalidArgument, brief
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
Specification = Annotated[
    str | None,
    typer.Option("--spec", metavar="FILE[:NAME]", help="The PyTorch function that it must equal."),
]
Inputs = Annotated[
    str | None,
    typer.Option(metavar="FILE:NAME", help="Example arguments, or a function that makes them."),
]
Files = Annotated[
    list[Path] | None,
    typer.Option("--file", metavar="PATH", help="Also send this to the server. May be repeated."),
]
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
        typer.Option(
            metavar="WHAT",
            help="Accept signed-zero, flush-subnormals, tf32, fast-math or changed-input.",
        ),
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
    spec: Specification = None,
    inputs: Inputs = None,
    dim: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=SIZES", help="As H=64,4096 or H=8..16384/8. May be repeated."),
    ] = None,
    fixed: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An input to leave as it is given.")
    ] = None,
    layouts: Annotated[bool, typer.Option("--layouts", help="Try other strides too.")] = False,
    grad: Annotated[
        bool | None, typer.Option(help="Demand or skip gradients. Default: if there are any.")
    ] = None,
    time: Annotated[bool, typer.Option("--time", help="Time a candidate that passes.")] = False,
    files: Files = None,
    judge: Annotated[
        str, typer.Option(metavar="WHERE", help="auto, server, or client to send every tensor.")
    ] = "auto",
) -> None:
    """Judge a device, or a function of yours, against the references or a PyTorch function.

    With no URL and no candidate, it starts a server on loopback and goes through that.
    """
    if not spec:
        _refuse_both(candidate, url, device)
    elif ops:
        raise InvalidArgument("expected ops or a --spec, got both")
    # A slip in a name should not have to wait for a server to start.
    names = [lookup(name).name for name in _split(ops)]
    dtypes = list(map(as_dtype, _split(dtype))) or None
    for path in (json, junit, html, failures and failures / "probe"):
        if path:
            common.prepare_output(path)
    options: dict[str, Any] = {
        "candidate": candidate if spec else _load(candidate),
        "candidate_vjp": _load(candidate_vjp),
        "reference": _load(reference),
        "reference_vjp": _load(reference_vjp),
        "level": level,
        "inputs": inputs,
        "dims": _dims(dim),
        "fixed": _split(fixed),
        "layouts": layouts,
        "grad": grad,
        "time": time,
        "files": files or (),
        "judge": judge,
    }
    opened = _place_of_a_function if spec else _place
    with (
        contextlib.nullcontext()
        if candidate and not spec
        else opened(url, device, token_file) as place
    ):
        options |= {"place": place, "seed": seed, "slack": slack, "allow": _split(allow)}
        report = opwire.validate(spec or names, dtypes=dtypes, **options)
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
    spec: Specification = None,
    inputs: Inputs = None,
    files: Files = None,
) -> None:
    """Run a saved failure again.

    It runs on the kind of device that failed, unless --device or --candidate says otherwise.
    """
    from opwire.judging import device_subject
    from opwire.pytorch import replay_function
    from opwire_judge import runs, saved
    from opwire_judge.subjects import FunctionSubject

    file = common.rereadable(file)
    if candidate_vjp is not None and candidate is None:
        raise InvalidArgument("--candidate-vjp needs a --candidate")
    if saved.version_of(file) == saved.FUNCTION_VERSION:
        if candidate is None or candidate_vjp:
            raise InvalidArgument(
                "this case failed on a PyTorch candidate: give --candidate, and no --candidate-vjp"
            )
        with _place_of_a_function(url, device, token_file) as where:
            _show(report := replay_function(file, spec, candidate, inputs, where, files or ()))
        return _finish(report)
    if spec or inputs or files:
        raise InvalidArgument("an op's case takes no --spec, --inputs or --file")
    _refuse_both(candidate, url, device)
    function, vjp = _load(candidate), _load(candidate_vjp)
    failure = saved.load(file)
    say(f"this case failed on {failure.subject}")
    if function is not None:
        report = runs.replay(failure, FunctionSubject(function, vjp))
    else:
        if failure.device is None and device is None:
            raise InvalidArgument(
                "a failure file holds no code, so name the function again with --candidate; or run "
                "its case on a device with --device"
            )
        with common.open_place(url, device or failure.device, token_file) as place:
            report = runs.replay(failure, device_subject(place))
    _show(report)
    _finish(report)


def _refuse_both(candidate: str | None, url: str | None, device: str | None) -> None:
    if candidate is not None and (url or device):
        raise InvalidArgument(
            "with no --spec, --candidate runs in this process and takes no --url or --device; "
            "a candidate that calls `connect()` reads OPWIRE_URL"
        )


def _place(
    url: str | None, device: str | None, token_file: Path | None
) -> contextlib.AbstractContextManager[Place]:
    if common.server_url(url) is None:
        if common.has_server():
            return own_server(device)
        say(f"this runs in process, not over HTTP, since {common.why_no_server()}")
    return common.open_place(url, device, token_file)


def _place_of_a_function(
    url: str | None, device: str | None, token_file: Path | None
) -> contextlib.AbstractContextManager[Place | str | None]:
    """With no server, PyTorch opens the device, which needs no CuPy."""
    if common.server_url(url) is None:
        return contextlib.nullcontext(device)
    return common.open_place(url, device, token_file)


def _split(values: list[str] | None) -> list[str]:
    """Repeated values, each of which may itself be a list with commas."""
    return [part.strip() for value in values or () for part in value.split(",")]


def _load(target: str | None) -> Any:
    """The function named `module:function`. The module may be given as a file's path."""
    from opwire_judge.loading import load_named

    if target is not None and not callable(function := load_named(target)):
        raise InvalidArgument(f"expected {target} to be a function, got {brief(function)}")
    return None if target is None else function


def _dims(given: list[str] | None) -> dict[str, Any] | None:
    """Each is `NAME=SIZE,SIZE`, or `NAME=LEAST..MOST`, with `/STEP` for multiples only."""
    dims: dict[str, Any] = {}
    for text in given or ():
        name, _, sizes = "".join(text.split()).partition("=")
        if name and (span := re.fullmatch(r"([0-9]+)\.\.([0-9]+)(?:/([0-9]+))?", sizes)):
            dims[name] = opwire.Dim(*map(int, span.groups("1")))
        elif name and re.fullmatch(r"[0-9]+(,[0-9]+)*,?", sizes):
            earlier = dims[name] if isinstance(dims.get(name), list) else []
            dims[name] = earlier + [int(size) for size in sizes.split(",") if size]
        else:
            raise InvalidArgument(f"expected --dim as H=64,4096 or H=8..16384/8, got {brief(text)}")
    return dims or None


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
