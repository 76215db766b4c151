"""Makes one test class per dtype from the classes nested in a wrapper."""

import inspect
from collections.abc import Collection, Iterator, MutableMapping
from typing import Any

import numpy as np

from opwire.places import Place
from opwire.places import place as local_place
from opwire_kernels.dtypes import BFLOAT16, FLOAT8S, NAMES, UINT16, UINT32, UINT64, as_dtype
from opwire_kernels.ops import OPS

from .paddle_ops import PADDLE_OPS
from .reading import require_op
from .tensors import means_bfloat16

# Paddle's tests can make no data of these, and take `np.uint16` for bfloat16.
_UNTESTED = {NAMES[each] for each in (UINT16, UINT32, UINT64, *FLOAT8S)}


class OpTestWrapper:
    """Holds `OpTest` classes out of a test runner's sight until they are given a dtype.

    Args:
        op_name: Set it on a subclass as Paddle's tests do. opwire does not read it.
        use_dynamic_create_class: Set it to have `dynamic_create_class` supply more classes.

    Example:
        >>> class NegTests(ow.testing.OpTestWrapper):
        ...     class TestNeg(ow.testing.OpTest):
        ...         op_type = "neg"
        >>> ow.testing.create_test_class(globals(), NegTests, "int8")
        >>> TestNeg_int8.in_type_str
        'int8'
    """

    __test__ = False

    op_name: str
    use_dynamic_create_class = False

    def dynamic_create_class(self) -> tuple[type, list[tuple[str, dict[str, Any]]]]:
        """Override it to give a base class, and the name and attributes of each class to make.

        Example:
            >>> class SumTests(ow.testing.OpTestWrapper):
            ...     use_dynamic_create_class = True
            ...     def dynamic_create_class(self):
            ...         return ow.testing.OpTest, [("TestRows", {"attrs": {"axis": 1}})]
            >>> ow.testing.create_test_class(tests := {}, SumTests, "float32")
            >>> tests["TestRows_float32"].attrs
            {'axis': 1}
        """
        raise NotImplementedError("use_dynamic_create_class needs a dynamic_create_class method")


def get_op_support_types(op: str, place: Place | None = None) -> list[str]:
    """The names of the dtypes that `op` takes, among those that Paddle's tests know.

    Args:
        op: The op's name, in opwire or in Paddle.
        place: The place to ask. The default is the local CPU.

    Example:
        >>> ow.testing.get_op_support_types("sin")
        ['float16', 'bfloat16', 'float32', 'float64']
    """
    require_op(op)
    if op in OPS:
        names = (place or local_place("cpu")).supported_dtypes(op)
    else:
        names = [NAMES[each] for each in PADDLE_OPS[op].dtypes]
    return [name for name in names if name not in _UNTESTED]


def create_test_class(
    namespace: MutableMapping[str, Any],
    wrapper: type,
    dtype: object,
    test_grad: bool = True,
    ignore_device_version: Collection[object] = (),
    test_device_version: Collection[object] = (),
) -> None:
    """Adds `<Name>_<dtype>` to `namespace`, usually `globals()`, for each class in `wrapper`.

    Each has `in_type_str`, and `in_type`, which for bfloat16 is `np.uint16`.

    Args:
        namespace: Where the test runner will look for the classes.
        wrapper: A subclass of `OpTestWrapper`, with `OpTest` classes nested in it.
        dtype: The dtype to test. `np.uint16` means bfloat16.
        test_grad: If false, the classes skip their gradient checks.
        ignore_device_version: Accepted as in Paddle. No place is an XPU, so it has no effect.
        test_device_version: The same: the classes are made whatever it lists.

    Example:
        >>> class NegTests(ow.testing.OpTestWrapper):
        ...     class TestNeg(ow.testing.OpTest):
        ...         op_type = "neg"
        >>> tests = {}
        >>> ow.testing.create_test_class(tests, NegTests, "float16")
        >>> list(tests)
        ['TestNeg_float16']
    """
    chosen = BFLOAT16 if means_bfloat16(dtype) else as_dtype(dtype)
    common = {
        "in_type": np.uint16 if chosen == BFLOAT16 else chosen.type,
        "in_type_str": NAMES[chosen],
        "__module__": namespace.get("__name__", wrapper.__module__),
        "_wrapper": wrapper,
        "_checks_gradients": test_grad,
    }
    for stem, base, attributes in _templates(wrapper()):
        name = f"{stem}_{NAMES[chosen]}"
        # Two wrappers often nest classes of one name, and the second must not erase the first.
        if getattr(namespace.get(name), "_wrapper", wrapper) is not wrapper:
            name = f"{wrapper.__name__}_{name}"
        namespace[name] = type(name, (base,), {**attributes, **common})


def _templates(wrapper: Any) -> Iterator[tuple[str, type, dict[str, Any]]]:
    for name, nested in inspect.getmembers(type(wrapper), inspect.isclass):
        if not name.startswith("__"):
            yield name, nested, {}
    if getattr(wrapper, "use_dynamic_create_class", False):
        base, variants = wrapper.dynamic_create_class()
        yield from ((name, base, attributes) for name, attributes in variants)
