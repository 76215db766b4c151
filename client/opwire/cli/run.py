"""`opwire run`: one op, from .npy files to a .npy file."""

import ast
import tokenize
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, BinaryIO

import numpy as np
import typer

import opwire
from opwire_judge.text import device_text
from opwire_kernels.dtypes import BFLOAT16, FLOAT8S, FLOAT64, Array, DType, as_dtype
from opwire_kernels.errors import InvalidArgument, UnsupportedDtype, brief
from opwire_kernels.ops import Op, lookup
from opwire_kernels.program import Spec

from .common import DeviceName, TokenFile, Url, open_place, prepare_output, say

_ABSENT = "-"
_RAW_BYTE, _RAW_PAIR = np.dtype("V1"), np.dtype("V2")
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def run(
    op: Annotated[str, typer.Argument(metavar="OP", help="As listed by `opwire ops`.")],
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT.npy", help=f"In order; {_ABSENT} skips an optional one."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.npy", help="The result.")],
    attr: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="Such as axis=0,2 or keepdims=true. May be repeated."
        ),
    ] = None,
    dtype: Annotated[
        str | None,
        typer.Option(
            "--dtype", metavar="T", help="Convert the data to this. bfloat16 also reads V2."
        ),
    ] = None,
    url: Url = None,
    token_file: TokenFile = None,
    device: DeviceName = None,
) -> None:
    """Run one op on .npy files."""
    definition = lookup(op)
    attrs = dict(map(_attribute, attr or ()))
    # `reduction=none` and `approximate=none` mean the word.
    words = [name for name in attrs if isinstance(definition.defaults.get(name), str)]
    attrs |= {name: "none" for name in words if attrs[name] is None}
    wanted = None if dtype is None else as_dtype(dtype)
    if not definition.variadic and len(inputs) > len(definition.tensors):
        raise InvalidArgument(f"too many files: expected {definition.signature}, got {len(inputs)}")
    tensors = [
        None if name == _ABSENT else _tensor(Path(name), wanted, definition, position)
        for position, name in enumerate(inputs)
    ]
    prepare_output(output)
    with open_place(url, device, token_file) as place:
        positional, named = definition.arguments(tensors)
        results = _by_path(output, place.call(op, *positional, **named | attrs))
        for path, result in results.items():
            with path.open("wb") as file:
                raw = result.view(_RAW_BYTE) if result.dtype in FLOAT8S else result
                np.lib.format.write_array(_stream(file), raw, allow_pickle=False)
            say(f"{path}: {Spec(result.shape, result.dtype)}, from {device_text(place.device)}")
    for kind in {result.dtype for result in results.values()} & {BFLOAT16, *FLOAT8S}:
        say(
            f"NumPy stores {kind} as V{kind.itemsize}: "
            f"read it with np.load(...).view(ml_dtypes.{kind})"
        )


def _by_path(output: Path, result: Any) -> dict[Path, Array]:
    """Several results go to y.0.npy, y.1.npy and so on."""
    if not isinstance(result, tuple):
        return {output: result}
    return {output.with_stem(f"{output.stem}.{at}"): each for at, each in enumerate(result)}


def _tensor(path: Path, wanted: DType | None, op: Op, position: int) -> Array:
    """The file's array, which is cast to `wanted` unless it is an index, condition or bool mask."""
    array = _read(path)
    is_mask = position in op.other_dtypes and array.dtype == bool
    is_data = wanted is not None and position not in op.own_dtypes and not is_mask
    if array.dtype == _RAW_BYTE and wanted is not None and wanted in FLOAT8S:
        return array.view(wanted)
    to_bfloat16 = wanted is not None and wanted == BFLOAT16
    if array.dtype == _RAW_PAIR:
        if not to_bfloat16:
            raise UnsupportedDtype(
                f"{path} has dtype V2, which is how NumPy saves bfloat16; "
                "if that is what it holds, add --dtype bfloat16"
            )
        return array.view(BFLOAT16)
    if array.dtype.name == "uint16" and to_bfloat16 and is_data:
        raise _numbers_or_bits(path)
    array = _supported(path, array, may_convert=wanted is not None)
    if wanted is not None and not is_data and array.dtype.kind == "u":
        return array.astype(np.int64)  # Indices are signed.
    if is_data and array.dtype != wanted:
        return opwire.place("cpu").call("cast", array, dtype=wanted)
    return array


def _read(path: Path) -> Array:
    with path.open("rb") as file:
        if file.peek(2)[:2] == b"PK":
            raise InvalidArgument(f"{path} is an archive such as .npz; save one array with np.save")
        try:
            return np.lib.format.read_array(_stream(file), allow_pickle=False)
        except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError) as error:
            if "allow_pickle" in str(error):
                raise InvalidArgument(
                    f"{path} holds pickled objects, which are never read"
                ) from None
            raise InvalidArgument(f"{path} is not a whole .npy file: {error}") from None


def _stream(file: BinaryIO) -> Any:
    """NumPy asks a real file for its position, which a pipe does not have."""
    return SimpleNamespace(read=file.read, write=file.write)


def _supported(path: Path, array: Array, may_convert: bool) -> Array:
    """`array` in a dtype of ours. Floats of any other go into float64."""
    try:
        return array.astype(as_dtype(array.dtype), copy=False)
    except UnsupportedDtype as error:
        is_real = array.dtype.kind == "f"
        if not (is_real and may_convert):
            advice = "; add --dtype to convert it" if is_real else ""
            raise UnsupportedDtype(f"{path}: {error}{advice}") from None
    with np.errstate(over="ignore"):
        return array.astype(FLOAT64)


def _numbers_or_bits(path: Path) -> UnsupportedDtype:
    loaded = f"np.load({str(path)!r})"
    return UnsupportedDtype(
        f"{path} has dtype uint16, so it may hold numbers or the bits of bfloat16 values. "
        "Save it again as what it is, and keep --dtype bfloat16:\n"
        f"  numbers: np.save('numbers.npy', {loaded}.astype('float32'))\n"
        f"  bits: np.save('bits.npy', {loaded}.astype('uint16').view('V2'))"
    )


def _attribute(text: str) -> tuple[str, Any]:
    name, equals, value = map(str.strip, text.partition("="))
    if not (name and equals):
        raise InvalidArgument(f"expected --attr name=value, got {brief(text)}")
    try:
        return name, _literal(ast.parse(value, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError):
        return name, value


def _literal(node: ast.expr) -> Any:
    """A Python literal, where true, null, inf and nan are welcome too. Bare words are text."""
    if isinstance(node, ast.Tuple | ast.List):
        return tuple(map(_literal, node.elts))
    text = ast.unparse(node)
    if text.lower().lstrip("+-") in ("inf", "infinity", "nan"):
        return float(text)
    return _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(node)
