"""Every public function, class and method gives its arguments, and an example that runs."""

import doctest
import inspect
import re

import numpy as np
import pytest

import opwire as ow
import opwire.testing
import opwire_server


def public():
    """By name. An exception that only names a code has nothing to show."""
    modules = ow, opwire.testing, opwire_server
    found = {name: getattr(module, name) for module in modules for name in module.__all__}
    for name, kind in list(found.items()):
        methods = inspect.getmembers(kind, inspect.isfunction) if inspect.isclass(kind) else []
        for attribute, method in methods:
            is_public = method.__module__.startswith("opwire") and not attribute.startswith("_")
            if is_public and not method.__qualname__.startswith("Ops."):
                found[method.__qualname__] = method
        if kind in ow.OpwireError.__subclasses__() and "__init__" not in vars(kind):
            del found[name]
    return [
        pytest.param(value, id=name, marks=[pytest.mark.sim] * ("cuda-sim" in str(value.__doc__)))
        for name, value in found.items()
    ]


@pytest.mark.parametrize("thing", public())
def test_a_docstring_names_the_arguments_and_its_example_runs(
    thing, server_variables, monkeypatch, tmp_path
):
    text = inspect.getdoc(thing) or ""
    if inspect.isroutine(thing):
        listed = re.findall(r"^    \**(\w+):", text.partition("\nArgs:\n")[2], re.MULTILINE)
        # `assert_valid` hands its arguments on, and says so.
        signature = inspect.signature(thing, follow_wrapped="args" not in listed)
        assert set(signature.parameters) - {"self"} <= set(listed)
    for name, value in server_variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(text, {"np": np, "ow": ow}, "example", None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert attempted and not failed
