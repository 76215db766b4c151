"""Launches of the kernels in `files/`, which are model-written in the styles of public projects."""

from pathlib import Path

import ml_dtypes
import numpy as np
import scipy.special

from opwire_kernels.jobs import InOut, Out, View
from tests.cuda.user_corpus import BF16, ROWS, Sample, X, like

E4M3, E5M2 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)
TEXTS = {path.name: path.read_text() for path in (Path(__file__).parent / "files").iterdir()}
HEADERS = {"common.h": TEXTS["common.h"], "csrc/utils/dispatch.h": TEXTS["dispatch.h"]}


def sample(file, name, grid, block, args, expected, tolerance=1e-5, **keywords):
    keywords["headers"] = HEADERS
    return Sample(TEXTS[file], name, grid, block, args, expected, keywords, tolerance)


def _training():
    a, b = X.astype(BF16), X[::-1].astype(BF16)
    args, total = [like(a), a, b, np.int64(a.size)], (a.astype("f4") + b).astype(BF16)
    yield sample("training.cu", "residual", 2, 64, args, [total], 0, options=["-DUSE_BF16"])
    centred = ROWS - ROWS.mean(1, keepdims=True)
    normal = centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5) * X[:300]
    args = [like(ROWS), None, ROWS, X[:300], *np.int32(ROWS.shape)]
    yield sample("training.cu", "normalise", 2, 128, args, [normal], 1e-4, shared_bytes=1200)


def _extension():
    x = ROWS.astype("f2")
    gate, up = np.split(x, 2, axis=1)
    gated = (gate.astype("f4") * scipy.special.expit(gate.astype("f4"))).astype("f2") * up
    name = "serving::gate_kernel<at::Half, serving::swish<at::Half>>"
    yield sample("extension.cu", name, 5, 64, [like(gate), x, np.int32(150)], [gated], 2e-3)
    x = ROWS.astype(BF16)
    normal = x / np.sqrt(np.square(x.astype("f4")).mean(1, keepdims=True) + 1e-6)
    args = [InOut(x), np.float32(1e-6), np.int32(300)]
    yield sample("extension.cu", "serving::rms_kernel<c10::BFloat16>", 5, 96, args, [normal], 1e-2)
    args = [View(ROWS.T[::-2]), Out(5, "float32", fill=0)]
    yield sample("extension.cu", "column_sums<float>", 2, 64, args, [ROWS.T[::-2].sum(0)], 1e-4)


def _inference():
    args = [X, like(X), np.int32(X.size)]
    yield sample("inference.cu", "clip_kernel", 4, 256, args, [X.clip(-1, 1)])
    groups = np.zeros(3, [("scale", "f2"), ("values", "i1", 32)])
    groups["scale"], groups["values"] = [0.5, 2, -1], np.arange(96).reshape(3, 32) - 40
    wide = groups["scale"][:, None].astype("f4") * groups["values"]
    args = [groups.view("u1"), like(wide)]
    yield sample("inference.cu", "dequantise<ROUND_NONE>", 3, 16, args, [wide])
    affine = np.array((256, -3, 300), np.dtype("f4, i2, f8", align=True))[()]
    narrow = np.clip(X * 256 - 3, -448, 300).astype(E4M3)
    yield sample("inference.cu", "convert", 1, 1000, [X, like(narrow), affine], [narrow], 0)
    yield sample("inference.cu", "convert", 1, 250, [X.astype(E5M2), like(X)], [X.astype(E5M2)], 0)


def _sample():
    x = np.arange(1024, dtype="f4")
    args = [x, Out(4, "float32"), Out((), "float32"), np.int32(x.size)]
    parts = x.reshape(4, 4, 64).sum((0, 2))
    yield sample("sample.cu", "sum_once", 4, 64, args, [parts, x.sum()], shared_bytes=256)


def _collectives():
    x, t = np.random.default_rng(3).integers(-9, 50, 96).astype("i4"), np.arange(96)
    by = {width: x.reshape(-1, width) for width in (8, 16, 32)}

    def spread(totals):
        return np.repeat(totals, 96 // totals.size)

    cub = [
        *((t == 0) * x[:70].sum(), (t == 0) * x.argmax(), x.cumsum() - x, spread(x.sum())),
        np.maximum.accumulate([3, *x[:-1]]),
        *(100 + np.cumsum([*x, *[1] * 96])).reshape(2, 96),
        (t % 16 == 0) * spread(by[16].max(1)),
        *(by[32].cumsum(1).ravel() - x, spread(by[32].sum(1))),
    ]
    groups = [
        *(spread(by[8].max(1)), by[32].cumsum(1).ravel(), by[8].cumsum(1).ravel() - x),
        spread(by[8][:, 2]) + np.where(t % 8 < 5, t + 3, t) + (t ^ 1),
        0xAA + 1000 * (t % 32 // 8) + 30000,
        x.reshape(3, 16, 2).sum(1)[t // 32, t % 2],
        t % 4 + (t // 32 == 1),
    ]
    for name, rows in (("with_cub", np.int32(cub)), ("with_groups", np.int32(groups))):
        yield sample("collectives.cu", name, 1, 96, [x, like(rows)], [rows], 0)


def _only_on_a_gpu():
    a = (np.arange(256).reshape(16, 16) % 7).astype("f2")
    x = np.random.default_rng(4).permutation(64).astype("i4")
    product, sums = a.astype("f4") @ a, np.full(512, 16, "f4")
    yield sample("hopper.cu", "tile_product", 1, 32, [a, a, like(product)], [product])
    yield sample(
        "hopper.cu", "group_product", 1, 128, [like(sums)], [sums], options=["-arch=sm_90a"]
    )
    yield sample("hopper.cu", "swap_pairs", 1, 32, [x, like(x)], [x[np.arange(64) ^ 1]])
    yield sample("hopper.cu", "staged_copy", 1, 64, [x, like(x)], [x])
    yield sample("hopper.cu", "sort_block", 1, 64, [x, like(x)], [np.sort(x)])
    yield sample("hopper.cu", "reverse_grid", 2, 32, [InOut(x)], [x[::-1]])
    yield sample("training.cu", "lane_numbers", 1, 64, [Out(64, "uint32")], [np.arange(64) % 32])


FILES = [*_training(), *_extension(), *_inference(), *_sample(), *_collectives()]
ONLY_ON_A_GPU = {each.name: each for each in _only_on_a_gpu()}
