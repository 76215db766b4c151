"""Cases are the same everywhere, valid, and cover what they should."""

import hashlib

import numpy as np
import pytest

from opwire_judge import catalogue
from opwire_judge.catalogue import families
from opwire_judge.catalogue.samples.layouts import LAYOUTS, relaid
from opwire_kernels.errors import InvalidArgument, UnknownOp, UnsupportedDtype
from opwire_kernels.ops import OPS
from tests.reference.judge import mismatches
from tests.reference.kernels import right
from tests.support import FULL


def digest(cases):
    hashed = hashlib.sha256()
    for case in cases:
        hashed.update(repr((case.label, sorted(case.attrs.items()))).encode())
        for tensor in (*case.inputs, case.grad_output):
            if tensor is not None:
                hashed.update(f"{tensor.dtype.name}{tensor.shape}".encode() + tensor.tobytes())
    return hashed.hexdigest()[:16]


@pytest.mark.real_sizes
@pytest.mark.parametrize(
    ("op", "dtype", "pinned"),
    [
        ("sin", "float32", "c57aabb62356f483"),
        ("pow", "float16", "1eaf6985addbb1b3"),
        ("cast", "int64", "257681b19d2e3ac1"),
        ("layer_norm", "bfloat16", "5c556a16a562fafa"),
        ("sum", "float64", "7ccdb7703e5e920e"),
        ("conv2d", "float32", "d75d947a2b684fad"),
    ],
)
def test_cases_are_the_same_on_every_machine(op, dtype, pinned):
    assert digest(catalogue.cases(op, dtype, seed=7)) == pinned


def test_the_seed_matters_and_levels_nest():
    quick, standard, thorough = (
        list(catalogue.cases("flip", "int8", each)) for each in catalogue.LEVELS
    )
    assert len(quick) < len(standard) < len(thorough)
    assert digest(quick) == digest(standard[: len(quick)])
    assert digest(standard) == digest(thorough[: len(standard)])
    assert digest(quick) != digest(catalogue.cases("flip", "int8", "quick", seed=2**80))


def test_every_record_has_an_op():
    assert set(catalogue.REFERENCES) <= set(OPS)


@pytest.mark.parametrize("name", OPS)
def test_every_op_has_a_record_in_its_family_that_agrees_with_its_signature(name):
    op = OPS[name]
    family = op._definition.__module__.rpartition(".")[2]
    filed = getattr(getattr(families, family, None), "REFERENCES", ())
    assert name in [each.name for each in filed], (
        f"add a record for {name} to judge/opwire_judge/catalogue/families/{family}.py"
    )
    record = catalogue.lookup(name)
    assert set(record.dtypes) == set(op.dtypes)
    assert record.defaults == op.defaults
    assert (record.variadic, record.has_several_results) == (op.variadic, op.has_several_results)
    positions = range(len(op.tensors))
    others = {*op.own_dtypes, *op.other_dtypes}
    assert set(positions) - set(positions[record.data]) == others, "set its `data`"
    assert record.arguments(op.tensors) == op.arguments(op.tensors), "set its `named_inputs`"
    has_indices = any(dtypes[0].kind == "i" for dtypes in op.own_dtypes.values())
    assert bool(record.index_limits) == has_indices, "set its `index_limits`"


@pytest.mark.parametrize("op", catalogue.REFERENCES)
def test_the_rounded_reference_passes_its_own_cases(op):
    def run(case):
        return right(op, *case.inputs, **case.attrs), None

    for dtype in catalogue.lookup(op).dtypes:
        level = "standard" if FULL else "quick"
        assert list(mismatches(op, dtype, run, strict=True, level=level)) == []


@pytest.mark.parametrize("op", [op for op, each in catalogue.REFERENCES.items() if each.defaults])
def test_every_attribute_is_varied_and_left_out_at_its_default(op):
    record = catalogue.lookup(op)
    given = [case.attrs for case in catalogue.cases(op, record.dtypes[0])]
    for name, default in record.defaults.items():
        values = [attrs[name] for attrs in given if name in attrs]
        assert 0 < len(values) < len(given), name
        assert default not in values


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_unary_op_sees_every_half_value(dtype):
    sizes = [
        np.unique(case.inputs[0].view(np.uint16)).size for case in catalogue.cases("tan", dtype)
    ]
    assert max(sizes) == 65536


def test_only_places_divide_integers_by_zero():
    divisors = [
        (case.places_only, case.inputs[1]) for case in catalogue.cases("remainder", "int32")
    ]
    assert {places_only for places_only, divisor in divisors if not divisor.all()} == {True}


@pytest.mark.parametrize("layout", [*LAYOUTS, "reversed", "sliced", "swapped"])
def test_a_layout_changes_memory_but_not_values(layout):
    dense = np.arange(60.0).reshape(3, 4, 5)
    view = relaid(dense, layout)
    assert np.array_equal(view, dense)
    assert view.strides != dense.strides or view.ctypes.data % 16


@pytest.mark.parametrize(
    ("layout", "repeated"),
    [
        ("expanded", [True, False, False]),
        ("expanded along the second axis", [False, True, False]),
        ("expanded along the last axis", [False, False, True]),
        ("expanded from one element", [True, True, True]),
    ],
)
def test_an_expanded_layout_has_strides_of_zero(layout, repeated):
    view = relaid(np.arange(60.0).reshape(3, 4, 5), layout)
    assert (view.shape, [stride == 0 for stride in view.strides]) == ((3, 4, 5), repeated)


@pytest.mark.real_sizes
def test_the_default_level_has_the_sizes_of_real_models():
    def shapes(**options):
        cases = catalogue.cases("softmax", "bfloat16", **options)
        return {case.inputs[0].shape for case in cases if case.grad_output is not None}

    added = shapes() - shapes(real_sizes=False)
    assert {shape[-1] for shape in added} >= {5120, 11008, 14336, 32000, 128256}
    assert (66000, 8) in added


def test_bad_requests_name_their_cause():
    with pytest.raises(UnknownOp, match="did you mean 'softmax'"):
        catalogue.cases("sofmax", "float32")
    with pytest.raises(UnsupportedDtype, match="sin does not take int8"):
        catalogue.cases("sin", "int8")
    with pytest.raises(InvalidArgument, match="quick, standard, thorough"):
        catalogue.cases("sin", "float32", "deep")
