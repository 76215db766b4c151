"""Code that a user could have written. Records refer to it by name: add to it, and change none."""

import asyncio
import os
from unittest import mock

import numpy as np

import opwire as ow
import opwire.testing
from tests.release.wire import TOKEN, pack

X = (np.arange(12, dtype=np.float32).reshape(3, 4) - 5) / 4
FEEDS = {"x": X, "bias": X[0], "rows": np.array([2, 0])}
DTYPES = ["bfloat16", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8"]
SOURCE = "__global__ void scale(const float* x, float* y, int* z, float by) { *y = N * by * *x; }"
QUICK = {"dtypes": ["float32"], "level": "quick", "seed": 1, "progress": False}
CONNECT_OPTIONS = "timeout=600, retries=6, verify=True"


def program():
    def net(x, bias, rows):
        hidden = ow.bias_add(x, bias, data_format="NHWC") * 3.0
        return {"y": ow.softmax(hidden), "picked": ow.take(hidden.T[1:], rows) + X[0, :3]}

    return ow.trace(net, x=X, bias=ow.Spec((4,), "float32"), rows=ow.Spec((2,), "int64"))


def launch(place):
    args = [X, ow.Out((1,), "float32"), ow.Out((2,), "int32", fill=7), np.float32(2)]
    return place.launch(SOURCE, "scale", (1,), (1, 1), args, 16, ["-DN=3"])


CALLS = {
    "device": lambda place: place.device,
    "op": lambda place: place.sin(X),
    "gradient": lambda place: place.vjp("bias_add", X, X[0], grad_output=X, data_format="NHWC"),
    "program": lambda place: place.run(program(), FEEDS),
    "program gradients": lambda place: place.run(program(), FEEDS, grad_outputs={"y": X}),
    "program unfused": lambda place: place.run(program(), FEEDS, fetch=["picked"], fuse=False),
    "kernel": launch,
    "failing job": lambda place: place.take(X, [7]),
    "too many bytes": lambda place: place.neg(np.zeros(5400, np.float32)),
}
BATCHES = {
    "batch with failing jobs": lambda batch: [
        batch.mul(X.astype(">f4").T[::-2], 2.5),
        batch.take(X, [7]),
        batch.vjp("take", X, [2, 0, 2], grad_output=X),
        launch(batch),
        batch.layer_norm(X, None, X[0]),
        batch.concat([X, X[:0], X], axis=0),
        batch.sum(X, axis=(0, 1), keepdims=True),
        batch.pad(X, [[1, 0], [0, 2]]),
        batch.cast(X, np.float16),
    ],
    "batch of every dtype": lambda batch: [
        batch.transpose((X * 4 + 5).astype(dtype)) for dtype in [*DTYPES, "bool"]
    ],
    "batch of too many jobs": lambda batch: [batch.neg(X[0] + step) for step in range(41)],
}
# How some calls connect. A name that is only here makes the call "op".
CONNECTIONS = {
    "kernel": {"device": "cuda-sim"},
    "missing device": {"device": "cuda:99"},
    "variables": {},
    "wrong token": {"token": "wrong"},
    "wrong prefix": {"prefix": "/elsewhere"},
}


def _connect(connect, name, url):
    if name == "variables":
        with mock.patch.dict(os.environ, OPWIRE_URL=url, OPWIRE_TOKEN=TOKEN):
            return connect()
    options = {"token": TOKEN, "timeout": 120, "retries": 0, "verify": True}
    options |= CONNECTIONS.get(name, {})
    return connect(url + options.pop("prefix", ""), **options)


def make(name, url):
    """What the call `name` gets from the server at `url`, as plain data."""
    with _connect(ow.connect, name, url) as place:
        if name not in BATCHES:
            return _outcome(CALLS.get(name, CALLS["op"]), place)
        with place.batch() as batch:
            pending = BATCHES[name](batch)
    return [_outcome(each.result) for each in pending]


def make_async(name, url):
    async def main():
        async with _connect(ow.connect_async, name, url) as place:
            if name not in BATCHES:
                return await CALLS.get(name, CALLS["op"])(place)
            async with place.batch() as batch:
                return BATCHES[name](batch)

    if name in BATCHES:
        return [_outcome(each.result) for each in asyncio.run(main())]
    return _outcome(asyncio.run, main())


def _outcome(function, *arguments):
    try:
        return _plain(function(*arguments))
    except ow.OpwireError as error:
        return {"raised": type(error).__name__, "code": error.code, "id": error.request_id}


def _plain(value):
    if isinstance(value, np.ndarray):
        return pack(value) | {"writable": value.flags.writeable}
    if isinstance(value, ow.Device):
        return [value.kind, value.name, dict(value.versions), value.note]
    if isinstance(value, ow.RunResult):
        return _plain([value.outputs, value.grads, value.device, value.kernels, value.seconds])
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def kernel(function, vjp=None):
    """A candidate that gives arrays, even for the rank 0."""

    def candidate(x, **attrs):
        return np.asarray(function(x, **attrs))

    if vjp:
        candidate.vjp = lambda grad_output, x: [np.asarray(vjp(grad_output))]
    return candidate


# Each fault has a wrong kernel and a mended one. The mended one passes only if a replay keeps
# what the fault is named after.
wrong_gradient, mended_gradient = kernel(np.negative, np.copy), kernel(np.negative, np.negative)
wrong_attribute = kernel(lambda x, axis=-1: ow.place("cpu").softmax(x))
mended_attribute = kernel(lambda x, axis=-1: ow.place("cpu").softmax(x, axis=axis))
wrong_allow, mended_allow = kernel(lambda x: np.where(x == 0, 1, -x)), kernel(lambda x: 0 - x)
wrong_slack = kernel(lambda x: np.tanh(x) * 1.5)
mended_slack = kernel(lambda x: np.tanh(x) * 1.00001)
FAULTS = {
    "gradient": ("neg", {}),
    "attribute": ("softmax", {}),
    "allow": ("neg", {"allow": ["signed-zero"]}),
    "slack": ("tanh", {"slack": 1000.0}),
}


def fault(name):
    op, options = FAULTS[name]
    return ow.validate(op, candidate=globals()[f"wrong_{name}"], **QUICK | options)


def objects(url):
    """One object of each public class, and of each class that their methods give."""
    place, traced = ow.place("cpu"), []
    ow.trace(lambda x: traced.append(x) or -x, x=X)
    with place.batch() as batch:
        pending = batch.neg(X)
    try:
        ow.assert_valid("neg", candidate=wrong_gradient, **QUICK)
    except ow.ValidationFailed as error:
        failed = error
    remote, awaited = ow.connect(url), ow.connect_async(url)
    made = [place, awaited, program(), place.run(program(), FEEDS), place.device, failed]
    made += [failed.report, failed.report.failures[0], ow.OpwireError("text")]
    made += [ow.Spec((2,), "float32"), ow.Out((2,), "float32")]
    made += [opwire.testing.OpTest(), opwire.testing.OpTestWrapper()]
    unnamed = {"remote place": remote, "batch": batch, "async batch": awaited.batch()}
    unnamed |= {"pending job": pending, "traced value": traced[0]}
    return {type(each).__name__: each for each in made} | unnamed
