"""What ops take and give, on every place."""

import threading
import warnings

import numpy as np
import pytest

import opwire as ow

X = np.arange(6, dtype="float32").reshape(2, 3)


def layouts(x):
    """`x` with other strides, byte order and alignment, and read-only."""
    frozen = x.copy()
    frozen.flags.writeable = False
    misaligned = np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    swapped = x.astype(x.dtype.newbyteorder())
    spread = np.repeat(x, 2, axis=1)[:, ::2]
    return [np.asfortranarray(x), np.flip(np.flip(x).copy()), spread, swapped, frozen, misaligned]


@pytest.mark.parametrize("op", ["log1p", "sum", "softmax", "cumsum"])
def test_results_do_not_depend_on_layout(place, op):
    x = np.random.default_rng(0).random((37, 129), np.float32)
    expected = place.call(op, x)
    for other in layouts(x):
        np.testing.assert_array_equal(place.call(op, other), expected, strict=True)


def test_results_are_writable_and_alias_nothing(place):
    program = ow.trace(lambda x: {"a": x, "b": ow.reshape(x, (6,)), "c": -x, "d": -x}, x=X)
    y, grads = place.vjp("add", X, X, grad_output=X)
    results = [*place.run(program, {"x": X}).outputs.values(), y, *grads]
    results += [place.cast(X, "float32"), place.transpose(X), place.sum(X), place.flip(X, ())]
    for at, result in enumerate(results):
        assert type(result) is np.ndarray and result.flags.writeable
        assert not any(np.shares_memory(result, other) for other in [X, *results[:at]])


@pytest.mark.parametrize(
    ("a", "b", "dtype", "value"),
    [
        (np.float16(2048), 1.0, "float16", 2048),
        (np.array(1, "bfloat16"), 1 + 2**-8 + 2**-40, "bfloat16", 2),
        (np.array(0, "bfloat16"), 1 + 2**-8 + 2**-40, "bfloat16", 1 + 2**-7),
        (np.int8(127), 1, "int8", -128),
        (np.float32(1), 10**400, "float32", np.inf),
        (1, 2, "int64", 3),
        (1, 2.5, "float64", 3.5),
        ([1.0], 2, "float64", 3),
        ([[1]], [2], "int64", 3),
    ],
    ids=range(9),
)
def test_scalars_and_lists_take_their_dtype(place, a, b, dtype, value):
    result = place.add(a, b)
    assert (result.dtype, result.item()) == (dtype, value)


def test_repeated_calls_tell_equal_scalars_and_attributes_apart(place):
    x = np.ones(1, "int32")
    for _ in range(2):
        assert np.signbit([place.mul(X, zero)[0, 1] for zero in (0.0, -0.0)]).tolist() == [0, 1]
        assert place.add(x, 1).item() == 2
        assert place.sum(X, 1).shape == (2,)
        with pytest.raises(ow.InvalidArgument):
            place.add(x, 1.0)
        with pytest.raises(ow.InvalidArgument):
            place.sum(X, True)


def test_attributes_are_taken_as_numpy_takes_them(place):
    assert place.sum(X, np.int64(0), keepdims=1).shape == (1, 3)
    assert place.slice(X, [-(10**30)], [10**30]).shape == X.shape


def test_vjp_gives_one_gradient_per_tensor(place):
    def present(op, *inputs, **attrs):
        y = place.call(op, *inputs, **attrs)
        return [g is not None for g in place.vjp(op, *inputs, grad_output=y, **attrs)[1]]

    assert present("layer_norm", X) == [True]
    assert present("layer_norm", X, bias=X[0]) == [True, False, True]
    assert present("where", X > 1, X, 0.0) == [False, True, True]
    assert present("concat", [X, X, X], 1) == [True] * 3
    assert present("neg", np.arange(3)) == [False]
    assert place.vjp("argmax", X, grad_output=0)[1][0].tolist() == [[0] * 3] * 2


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda p: p.call("sofmax", X), ow.UnknownOp, "did you mean 'softmax'"),
        (lambda p: p.call("sum", X, axes=0), ow.InvalidArgument, "did you mean 'axis'"),
        (lambda p: p.call("reshape", X), ow.InvalidArgument, "reshape: .*'shape'"),
        (lambda p: p.call("add", X), ow.InvalidArgument, "add: expected 2 input"),
        (lambda p: p.add(X, None), ow.InvalidArgument, "add: expected a tensor for b"),
        (lambda p: p.sin(np.arange(3)), ow.UnsupportedDtype, "sin: .*float16.*got int64"),
        (lambda p: p.sin(X.astype(complex)), ow.UnsupportedDtype, "sin: .*complex128"),
        (lambda p: p.sin("text"), ow.InvalidArgument, "sin: .*'text'"),
        (lambda p: p.sin([[1.0], [1.0, 2.0]]), ow.InvalidArgument, "sin: expected a tensor"),
        (lambda p: p.sin(np.ones((1,) * 9)), ow.InvalidArgument, "sin: .*rank of at most 8"),
        (lambda p: p.add(X, X.astype("f8")), ow.InvalidArgument, "add: .*float64.*cast"),
        (lambda p: p.add(X, np.float64(1)), ow.InvalidArgument, "cast"),
        (lambda p: p.add(np.arange(3), 0.5), ow.InvalidArgument, "add: .*float 0.5"),
        (lambda p: p.add(np.uint8(1), -1), ow.InvalidArgument, "0 to 255"),
        (lambda p: p.add(X, X.T), ow.InvalidArgument, r"add: .*\(2, 3\) and \(3, 2\)"),
        (lambda p: p.sum(X, 2), ow.InvalidArgument, "sum: .*-2 to 1.*got axis 2"),
        (lambda p: p.sum(X, (0, -2)), ow.InvalidArgument, "at most once"),
        (lambda p: p.max(X[:0]), ow.InvalidArgument, "max: .*empty"),
        (lambda p: p.reshape(X, (-7, 2)), ow.InvalidArgument, "reshape: .*6 elements"),
        (lambda p: p.broadcast_to(1.0, (2**40,) * 2), ow.InvalidArgument, "elements"),
        (lambda p: p.cast(X, "flaot32"), ow.UnsupportedDtype, "did you mean 'float32'"),
        (lambda p: p.gelu(X, "tahn"), ow.InvalidArgument, "did you mean 'tanh'"),
        (lambda p: p.bias_add(X, X[:, 0]), ow.InvalidArgument, r"bias of shape \(3,\)"),
        (lambda p: p.matmul(X, X), ow.InvalidArgument, r"matmul: .*\(2, 3\) and \(2, 3\)"),
        (lambda p: p.where(X, X, X), ow.UnsupportedDtype, "condition"),
        (lambda p: p.concat(X), ow.InvalidArgument, "concat: expected a list"),
        (lambda p: p.concat([]), ow.InvalidArgument, "concat: expected 1 or more"),
        (lambda p: p.take(X, [0, 2, 5]), ow.InvalidArgument, "take: index out of range.*got 2"),
        (lambda p: p.take(X[:, :0], [2]), ow.InvalidArgument, "take: index out of range"),
        (lambda p: p.cross_entropy(X, [0, -1]), ow.InvalidArgument, "label out of range"),
        (lambda p: p.vjp("sin", X, grad_output=X.T), ow.InvalidArgument, "sin: .*grad_output"),
    ],
)
def test_bad_calls_give_the_same_clear_error_everywhere(place, call, kind, words):
    with pytest.raises(kind, match=words) as here:
        call(place)
    with pytest.raises(kind) as local:
        call(ow.place("cpu"))
    assert str(here.value) == str(local.value)


def test_a_job_of_a_batch_fails_alone(place):
    with place.batch() as batch:
        jobs = [batch.neg(X), batch.add(X, X.T), batch.add(X, "text"), batch.take(X, [9])]
        jobs += [batch.call("sin", X, X), batch.concat(X), batch.neg(jobs[0])]
        last = batch.vjp("neg", X, grad_output=X)
        with pytest.raises(ow.InvalidArgument, match="has not run"):
            last.result()
    np.testing.assert_array_equal(jobs[0].result(), -X)
    np.testing.assert_array_equal(last.result()[1][0], -X)
    for job in jobs[1:]:
        with pytest.raises(ow.InvalidArgument):
            job.result()
    with pytest.raises(ow.InvalidArgument, match="with"):
        batch.neg(X)


def test_a_batch_sees_a_reused_buffer_as_it_was_at_each_call(place):
    buffer, jobs = np.zeros(2), []
    with place.batch() as batch:
        for value in range(3):
            buffer[:] = value
            jobs.append(batch.vjp("square", buffer, grad_output=buffer))
    assert [job.result()[1][0][0] for job in jobs] == [0, 2, 8]


@pytest.mark.parametrize("size", [3, 300_000])
def test_overflow_neither_warns_nor_raises(size):
    with warnings.catch_warnings(action="error"), np.errstate(all="raise"):
        assert np.isinf(ow.place("cpu").exp(np.full(size, 1e3))).all()


def test_threads_share_a_place():
    results = {}

    def work(number):
        results[number] = [ow.sum(np.full(200_000 + step, number)).item() for step in range(5)]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {n: [n * (200_000 + step) for step in range(5)] for n in range(6)}


def test_device_names_are_checked_and_cuda_never_falls_back():
    with pytest.raises(ow.InvalidArgument, match="did you mean 'cuda-sim'"):
        ow.place("cuda_sim")
    with pytest.raises(ow.InvalidArgument, match="did you mean 'cuda'"):
        ow.place("gpu")
    with pytest.raises(ow.DeviceUnavailable):
        ow.place("cuda:999")
    auto = ow.place("auto").device
    assert auto.kind == "cuda" or (auto.kind == "cpu" and auto.note)
