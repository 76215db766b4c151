"""Buffers written in place, views, null pointers, structs and float8, here and through a server."""

import ml_dtypes
import msgpack
import numpy as np
import pytest

import opwire as ow
from opwire_kernels import wire
from opwire_kernels.jobs import KernelJob
from tests.cuda.devices import KINDS, on_both, through_nvrtc
from tests.release.wire import mock_server
from tests.servers import running

SOURCE = r"""
#include <cuda_fp8.h>
#include "layout.cuh"
__global__ void twice(float* x) { x[threadIdx.x] *= 2; }

__global__ void gather(const float* x, Layout at, const unsigned* plus, float* y, size_t* offset) {
  int row = blockIdx.x, column = threadIdx.x;
  y[row * blockDim.x + column] = x[row * at.down + column * at.across] + (plus ? *plus : 0);
  if (at.spoil) const_cast<float*>(x)[1] = 0;
  *offset = (size_t)x % 256;
}

__global__ void neg(const float* x, float* y, int n, bool checks) {
  int i = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
  if (i + 4 <= n && !(checks && (size_t)x % 16)) {
    float4 v = *(const float4*)(x + i);
    *(float4*)(y + i) = make_float4(-v.x, -v.y, -v.z, -v.w);
  } else {
    for (int k = i; k < min(i + 4, n); ++k) y[k] = -x[k];
  }
}

__global__ void take_gradient(const int64_t* at, const float* upstream, float* dx, bool atomic) {
  if (atomic) atomicAdd(dx + at[threadIdx.x], upstream[threadIdx.x]);
  else dx[at[threadIdx.x]] += upstream[threadIdx.x];
}

__global__ void narrow(const float* x, uint8_t* y, float* back, __nv_fp8_interpretation_t type) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[2 * i] = __nv_cvt_float_to_fp8(x[i], __NV_SATFINITE, type);
  y[2 * i + 1] = __nv_cvt_float_to_fp8(x[i], __NV_NOSAT, type);
  back[i] = __half2float(__nv_cvt_fp8_to_halfraw(y[2 * i + 1], type));
}
"""
HEADERS = {"layout.cuh": "struct Layout { int down; long long across; bool spoil; };"}
LAYOUT = np.dtype("i4, i8, ?", align=True)
WHOLE = np.arange(240, dtype=np.float32).reshape(12, 20).copy()


@pytest.fixture(scope="module", params=KINDS)
def remote(request):
    with (
        running("--allow-kernels", "--device", request.param, token="secret") as server,
        ow.connect(server.url, token="secret") as place,
    ):
        yield place


@pytest.fixture(params=["local", "remote"])
def place(request, remote):
    return remote if request.param == "remote" else ow.place(remote.device.kind)


def launch(place, name, grid, block, *args, **keywords):
    return place.launch(SOURCE, name, grid, block, args, headers=HEADERS, **keywords)


def gather(place, x, strides=None, plus=None, spoil=False):
    layout = np.array((*(strides or np.array(x.strides) // 4), spoil), LAYOUT)
    outs = ow.Out(x.shape, x.dtype), ow.Out((), "uint64")
    return launch(place, "gather", *x.shape, ow.View(x), layout, plus, *outs)


def test_doubling_in_place(place):
    x = np.float32([1, 2])
    assert launch(place, "twice", 1, 2, ow.InOut(x))[0].tolist() == [2, 4]
    assert x.tolist() == [1, 2]
    with place.batch() as batch:
        job = launch(batch, "twice", 1, 2, ow.InOut(x))
        x[:] = 0
    assert job.result()[0].tolist() == [2, 4]


@pytest.mark.parametrize(
    ("x", "offset"),
    [
        (WHOLE, 0),
        (WHOLE.T[1:], 4),
        (WHOLE[2::3, 5::2], 180),
        (WHOLE[::-1, ::-2], 956 % 256),
        (np.broadcast_to(WHOLE[1], (7, 20)), 80),
    ],
)
def test_a_view_keeps_its_strides_and_its_offset(place, x, offset):
    y, seen = gather(place, x)
    assert np.array_equal(y, x)
    assert seen == offset


def test_what_lies_between_a_views_elements_is_poisoned(place):
    x = WHOLE[:1, ::2]
    assert np.isnan(gather(place, x, strides=(0, 1))[0]).tolist() == [[False, True] * 5]
    with pytest.raises(ow.DeviceFault, match="between the elements of argument 0"):
        gather(place, x, spoil=True)


def test_an_optional_pointer(place):
    assert np.array_equal(gather(place, WHOLE, plus=np.uint32([3]))[0], WHOLE + 3)


def test_a_vector_load_from_an_offset_view_is_caught(remote):
    def neg(x, checks):
        args = ow.View(x), ow.Out(x.shape, x.dtype), np.int32(x.size), np.bool_(checks)
        return launch(remote, "neg", -(-x.size // 1024), 256, *args)[0]

    x = WHOLE.ravel()
    assert np.array_equal(neg(x[1:], True), -x[1:])
    assert np.array_equal(neg(x, False), -x)
    with pytest.raises(ow.DeviceFault, match="misaligned"):
        neg(x[1:], False)


@pytest.mark.sim
@pytest.mark.parametrize("checks", [True, False])
def test_validation_tries_offset_views(checks):
    def neg(x):
        given = ow.View(x) if x.flags.c_contiguous else x
        args = given, ow.Out(x.shape, x.dtype), np.int32(x.size), np.bool_(checks)
        return launch(ow.place("cuda-sim"), "neg", -(-x.size // 1024), 256, *args)[0]

    report = ow.validate("neg", candidate=neg, dtypes=["float32"], seed=1)
    assert report.ok == checks
    assert ("misaligned" in str(report)) != checks


def take_gradient(place, atomic, **keywords):
    args = np.zeros(300, "i8"), np.ones(300, "f4"), ow.Out(2, "float32", fill=0), np.bool_(atomic)
    return launch(place, "take_gradient", 1, 300, *args, **keywords)[0]


def test_a_gradient_of_take_must_add_atomically(place):
    assert take_gradient(place, True).tolist() == [300, 0]
    if place.device.kind == "cuda":
        pytest.skip("only the simulator sees races")
    with pytest.raises(ow.DeviceFault, match=r"race in global memory: .* line 25 .* line 25"):
        take_gradient(place, False)
    with pytest.warns(ow.KernelWarning, match="race in global memory"):
        assert take_gradient(place, False, warn=["race"]).tolist() == [300, 0]


@on_both
@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
@np.errstate(all="ignore")
def test_every_float8_value_and_every_tie_between_them(kind, dtype):
    grid, most = (
        np.arange(256, dtype="u1").view(dtype).astype("f4"),
        float(ml_dtypes.finfo(dtype).max),
    )
    ties = grid / 2 + np.roll(grid, 1) / 2
    beyond = np.float32(most) * np.linspace(-1.3, 1.3, 256, dtype="f4")
    x = np.concatenate(
        [grid, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), beyond]
    )
    outs = ow.Out((x.size, 2), dtype), ow.Out(x.size, "float32")
    which = np.int32(dtype is ml_dtypes.float8_e5m2)
    y, back = launch(ow.place(kind), "narrow", 5, 256, x, *outs, which)
    np.testing.assert_array_equal(
        y[:, 0].astype("f4"), x.clip(-most, most).astype(dtype).astype("f4")
    )
    np.testing.assert_array_equal(back, x.astype(dtype).astype("f4"))


@pytest.mark.nvrtc
def test_nvrtc_takes_these_kernels_too():
    for name in ("gather", "neg", "narrow"):
        assert ".entry" in through_nvrtc(SOURCE, name, headers=HEADERS).ptx


def test_arguments_that_cannot_be_passed(place):
    outs = ow.Out(1, "float32"), ow.Out((), "uint64")
    for layout, message in [
        (np.zeros((), "i4, i8, ?"), r"structured scalar of 24 bytes \(align=True.* struct of 13"),
        (np.zeros((), LAYOUT.newbyteorder()), "native byte order"),
        (None, "structured scalar of 24 bytes.* got None"),
    ]:
        with pytest.raises(ow.InvalidArgument, match=f"argument 1: .*{message}"):
            launch(place, "gather", 1, 1, WHOLE, layout, None, *outs)
    with pytest.raises(ow.InvalidArgument, match="cannot be written, got an InOut"):
        launch(place, "gather", 1, 1, ow.InOut(WHOLE), np.zeros((), LAYOUT), None, *outs)
    with pytest.raises(ow.InvalidArgument, match=r"InOut: expected an array, got an ow\.View"):
        ow.InOut(ow.View(WHOLE))
    with pytest.raises(ow.InvalidArgument, match="elements are aligned"):
        ow.View(np.zeros(4, "f4, i1")["f0"])


@pytest.mark.parametrize(
    "change",
    [{"shape": [3]}, {"strides": []}, {"offset": -1}, {"offset": 64}, {"strides": [2**60]}],
)
def test_a_malformed_view_on_the_wire_is_refused(change):
    job = KernelJob("", "k", (1,), (1,), [ow.View(WHOLE[0])])
    request = msgpack.unpackb(b"".join(wire.encode_request([job])))
    request["jobs"][0]["args"][0]["view"] |= change
    (outcome,) = wire.decode_request(msgpack.packb(request)).jobs()
    assert isinstance(outcome, ow.InvalidArgument)
    assert outcome.message.startswith("launch: args[0]: expected")


def test_an_older_server_is_named_as_the_cause():
    message = "launch: Object contains unknown field `inout` - at `$.args[0]`"
    refusal = wire.encode_response(ow.Device("cuda", "a card"), [ow.InvalidArgument(message)])
    reply = {"status": 200, "headers": {"content-type": wire.MEDIA_TYPE}, "body": b"".join(refusal)}
    with (
        mock_server(lambda _: reply) as (url, _),
        pytest.raises(ow.InvalidArgument, match="too old for `inout`; update it"),
    ):
        ow.connect(url).launch("", "k", 1, 1, [ow.InOut(WHOLE)])


@pytest.mark.torch
def test_pytorchs_dtypes_and_views():
    import torch

    for name in ("float32", "bfloat16", "bool", "uint16", "float8_e4m3fn"):
        assert ow.Out(torch.Size([2]), getattr(torch, name)) == ow.Out(2, name)
    with pytest.raises(ow.UnsupportedDtype, match="complex64"):
        ow.Out(1, torch.complex64)
    view = ow.View(torch.zeros(9, 8, dtype=torch.bfloat16).T[3:, 2:])
    assert (view.strides, view.offset) == ((1, 8), 19)


def test_a_scalar_type_like_jaxs():
    assert (
        ow.Out(1, type("bfloat16", (), {"dtype": np.dtype(ml_dtypes.bfloat16)})).dtype == "bfloat16"
    )


def test_a_place_that_cannot_launch_is_one_error_of_the_set_up():
    calls = []

    def validate(place):
        def candidate(x):
            calls.append(place)
            return launch(place, "twice", 1, 1, ow.InOut(x))[0]

        ow.validate("neg", candidate=candidate, dtypes=["float32"], level="quick", seed=1)

    with pytest.raises(ow.InvalidArgument, match="cannot run CUDA source"):
        validate(ow.place("cpu"))
    with running("--device", "cpu") as server, pytest.raises(ow.Forbidden, match="--allow-kernels"):
        validate(ow.connect(server.url))
    assert calls
