"""The GPU benchmark's work at the shapes of real models, in bfloat16 unless named."""

import math
from collections.abc import Iterator
from typing import Any

import opwire as ow
from benchmarks.gpu_work import SMALL, Op, Tensor, Workload, program

ELEMENTS = 2**27
"""In a tensor whose rows are of a chosen width."""
HUGE_ROW = 2**24
VOCABULARIES = (32000, 50257, 128256)


def _data(*shape: int, dtype: str = "bfloat16") -> Tensor:
    return Tensor(shape, dtype)


def _weight(*shape: int, dtype: str = "bfloat16") -> Tensor:
    return Tensor(shape, dtype, shared=True)


def _rows(width: int) -> Tensor:
    return _data(ELEMENTS // width, width)


def _functional(name: str, *arguments: Any, **attrs: Any) -> Op:
    """An op that `torch.nn.functional` has under the same name, and gives `arguments` last."""
    return Op(name, lambda torch, *xs: getattr(torch.nn.functional, name)(*xs, *arguments), **attrs)


def _elementwise() -> Iterator[Workload]:
    x, gate = _rows(4096), _data(8192, 14336)
    yield Op("neg", lambda _, x: -x).forward("copy, as neg", _data(65536, 4096))
    yield Op("add", lambda _, a, b: a + b).forward("add", x, x)
    yield Op(
        "gelu", lambda torch, x: torch.nn.functional.gelu(x, approximate="tanh"), approximate="tanh"
    ).forward("gelu tanh", x)
    yield _functional("gelu").gradient("gelu", x, x)
    yield _functional("silu").forward("silu", x)
    yield Workload(
        "swiglu",
        (gate, gate),
        program(lambda a, b: ow.silu(a) * b),
        lambda torch, a, b: [torch.nn.functional.silu(a) * b],
    )
    cast = Op("cast", lambda torch, x: x.to(torch.bfloat16), dtype="bfloat16")
    yield cast.forward("cast float32 to bfloat16", x._replace(dtype="float32"))


def _norms() -> Iterator[Workload]:
    x, weight = _rows(4096), _weight(4096)
    rms = Op("rms_norm", lambda torch, x, w: torch.nn.functional.rms_norm(x, w.shape, w, 1e-5))
    for width in (128, 768, 4096, 5120, HUGE_ROW):
        yield rms.forward(f"rms_norm {width}", _rows(width), _weight(width))
    yield rms.gradient("rms_norm 4096", x, weight, x)

    layer = Op("layer_norm", lambda torch, x, w, b: torch.layer_norm(x, w.shape, w, b))
    for width in (4096, HUGE_ROW):
        yield layer.forward(f"layer_norm {width}", _rows(width), _weight(width), _weight(width))
    yield layer.gradient("layer_norm 4096", x, weight, weight, x)

    images, mean = _data(128, 256, 56, 56), _weight(256)
    batch = _functional("batch_norm")
    yield batch.forward("batch_norm", images, mean, mean._replace(positive=True))


def _softmaxes() -> Iterator[Workload]:
    softmax = Op("softmax", lambda _, x: x.softmax(-1))
    for width in (128, 1024, 4096, *VOCABULARIES, HUGE_ROW):
        yield softmax.forward(f"softmax {width}", _rows(width))
    columns = Op("softmax", lambda _, x: x.softmax(0), axis=0)
    yield columns.forward("softmax axis 0", _data(4096, 32768), by_rows=False)
    log_softmax = Op("log_softmax", lambda _, x: x.log_softmax(-1))
    yield log_softmax.forward(f"log_softmax {HUGE_ROW}", _rows(HUGE_ROW))
    logsumexp = Op("logsumexp", lambda _, x: x.logsumexp(-1), axis=-1)
    yield logsumexp.forward(f"logsumexp {HUGE_ROW}", _rows(HUGE_ROW))

    loss = _functional("cross_entropy")
    for width in VOCABULARIES:
        inputs = _data(2048, width), Tensor((2048,), "int64", below=width)
        yield loss.forward(f"cross_entropy {width}", *inputs, by_rows=False)
        yield loss.gradient(f"cross_entropy {width}", *inputs, _data(), by_rows=False)


def _reductions() -> Iterator[Workload]:
    x = _data(65536, 4096)
    yield Op("sum", lambda _, x: x.sum()).forward("sum all", x, by_rows=False)
    yield Op("sum", lambda _, x: x.sum(0), axis=0).forward("sum axis 0", x, by_rows=False)
    argmax = Op("argmax", lambda _, x: x.argmax(-1), axis=-1)
    for width in VOCABULARIES:
        yield argmax.forward(f"argmax {width} float32", _data(1024, width, dtype="float32"))
    cumsum = Op("cumsum", lambda _, x: x.cumsum(-1))
    yield cumsum.forward("cumsum float32", _data(16384, 4096, dtype="float32"))
    # On a GPU, PyTorch keeps the partial sums in bfloat16.
    yield cumsum.forward("cumsum", _rows(4096), tolerance=5e-2)


def _moves() -> Iterator[Workload]:
    matrix = Op("transpose", lambda _, x: x.T.contiguous())
    yield matrix.forward("transpose", _data(16384, 8192), by_rows=False)
    heads = Op("transpose", lambda _, x: x.permute(0, 2, 1, 3).contiguous(), axes=(0, 2, 1, 3))
    yield heads.forward("transpose heads", _data(16, 2048, 32, 128))
    yield Workload(
        "concat",
        (_data(16384, 4096),) * 2,
        lambda place, a, b: [place.concat([a, b], axis=1)],
        lambda torch, a, b: [torch.cat([a, b], 1)],
    )

    words, tokens = 32000, 32768
    # Random tokens miss some of the words.
    table = _weight(words, 4096)._replace(read=1 - math.exp(-tokens / words))
    picks = Tensor((tokens,), "int64", below=words)
    take = Op("take", lambda torch, table, picks: torch.nn.functional.embedding(picks, table))
    yield take.forward("embedding", table, picks)
    yield take.gradient("embedding", table, picks, _data(tokens, 4096))


def _orders() -> Iterator[Workload]:
    sort = Op("sort", lambda _, x: x.sort(stable=True))
    yield sort.forward("sort 4096", _data(8192, 4096), memory_bound=False)
    yield sort.forward("sort one row float32", _data(1, 2**26, dtype="float32"), memory_bound=False)
    # PyTorch may order equal values in any way, so only the values are compared.
    yield Workload(
        "topk 128256",
        (_data(256, 128256),),
        lambda place, x: [place.topk(x, min(50, x.shape[1]))[0]],
        lambda _, x: [x.topk(min(50, x.shape[1])).values],
    )
    scatter = Op("scatter_add", lambda _, x, at, updates: x.scatter_add(1, at, updates), axis=1)
    x, at = _data(4096, 4096, dtype="float32"), Tensor((4096, 4096), "int64", below=4096)
    yield scatter.forward("scatter_add float32", x, at, x, memory_bound=False)


def _products() -> Iterator[Workload]:
    matmul = Op("matmul", lambda _, a, b: a @ b)
    a, b = _data(4096, 4096), _weight(4096, 4096)
    wide = [tensor._replace(dtype="float32") for tensor in (a, b)]
    yield matmul.forward("matmul 4096 float32", *wide, memory_bound=False)
    yield matmul.forward("matmul 4096", a, b, memory_bound=False)
    yield matmul.gradient("matmul 4096", a, b, a, memory_bound=False)
    yield matmul.forward("matmul decode", _data(8, 8192), _weight(8192, 28672))

    attention = Op(
        "attention",
        lambda torch, *qkv: torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=True),
        causal=True,
    )
    # Even one row of these batches is too much work for the CPU to check.
    heavy = {"memory_bound": False, "by_rows": False}
    yield attention.forward("attention 2k", *[_data(2, 32, 2048, 128)] * 3, **heavy)
    yield attention.gradient("attention 2k", *[_data(2, 32, 2048, 128)] * 4, **heavy)
    yield attention.forward("attention 8k", *[_data(1, 32, 8192, 128)] * 3, **heavy)
    yield attention.forward("attention 32k", *[_data(1, 32, 32768, 128)] * 3, **heavy)


def _images() -> Iterator[Workload]:
    conv = Op("conv2d", lambda torch, x, w: torch.conv2d(x, w, padding=1), padding=1)
    x, filters = _data(64, 128, 56, 56), _weight(128, 128, 3, 3)
    wide = [tensor._replace(dtype="float32") for tensor in (x, filters)]
    yield conv.forward("conv2d 3x3", x, filters, memory_bound=False)
    yield conv.gradient("conv2d 3x3", x, filters, x, memory_bound=False)
    yield conv.forward("conv2d 3x3 float32", *wide, memory_bound=False)
    yield Workload(
        "conv2d depthwise",
        (x, _weight(128, 1, 3, 3)),
        lambda place, x, w: [place.conv2d(x, w, padding=1, groups=len(w))],
        lambda torch, x, w: [torch.conv2d(x, w, padding=1, groups=len(w))],
    )

    yield Workload(
        "group_norm",
        (_data(32, 512, 64, 64), _weight(512), _weight(512)),
        lambda place, x, w, b: [place.group_norm(x, w, b, min(32, len(w)))],
        lambda torch, x, w, b: [torch.group_norm(x, min(32, len(w)), w, b)],
    )

    pool = _functional("max_pool2d", 3, 2, 1, window=3, stride=2, padding=1)
    x = _data(128, 64, 112, 112)
    pooled = Tensor((128, 64, 56, 56), small=(SMALL, SMALL, SMALL // 2, SMALL // 2))
    yield pool.forward("max_pool2d", x)
    yield pool.gradient("max_pool2d", x, pooled)


def _small() -> Iterator[Workload]:
    x = _data(32, 8)
    yield Op("sin", lambda _, x: x.sin()).forward("small sin", x, memory_bound=False)
    softmax = Op("softmax", lambda _, x: x.softmax(-1))
    yield softmax.gradient("small softmax", x, x, memory_bound=False)


def model_workloads() -> list[Workload]:
    groups = (
        _elementwise,
        _norms,
        _softmaxes,
        _reductions,
        _moves,
        _orders,
        _products,
        _images,
        _small,
    )
    return [work for group in groups for work in group()]
