"""Describes what users can name as one flat map, and tells whether a description still holds."""

import contextlib
import importlib.util
import inspect
import io
import json
import os
import pkgutil
import re
import runpy
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import opwire as ow
import opwire.testing
import opwire_server
from tests.release import calls, wire
from tests.servers import clean_environment

# Objects of the other classes come from functions, so their constructors are free to change.
BUILT_BY_USERS = ("Spec", "Out", "Device", "RunResult")
OPERATOR = re.compile(
    r"__(r?(add|sub|mul|truediv|floordiv|mod|pow|matmul|and|or|xor)|[lg][te]"
    r"|neg|pos|abs|invert|getitem|len|iter|a?enter|a?exit)__"
)


def describe(value):
    """A function's parameters as they would be written, or else "value"."""
    if not callable(value):
        return "value"
    parameters = []
    for each in inspect.signature(value).parameters.values():
        is_plain = isinstance(each.default, int | float | str | tuple | None)
        default = each.default if is_plain or each.default is each.empty else ...
        parameters.append(each.replace(annotation=each.empty, default=default))
    return str(inspect.Signature(parameters))


def exported():
    for module in (ow, opwire.testing):
        for name in module.__all__:
            value, key = getattr(module, name), f"{module.__name__}.{name}"
            is_opaque = inspect.isclass(value) and name not in BUILT_BY_USERS
            yield key, "class" if is_opaque else describe(value)
            if value in (ow.connect, ow.connect_async):
                # `**options` stands for these three, which `calls.py` passes.
                yield key, describe(value).replace("**options", calls.CONNECT_OPTIONS)
            if is_opaque and issubclass(value, Exception):
                yield f"{key}.code", getattr(value, "code", "value")
                for base in value.__mro__[1:-3]:
                    if base.__module__ == "builtins" or base.__name__ in ow.__all__:
                        yield f"{key} is caught as {base.__name__}", "value"


def members():
    """What each object that a user can hold offers. A field and a property count as the same."""
    with wire.mock_server(lambda _: wire.UNEXPECTED) as (url, _):
        objects = calls.objects(url)
    for owner, value in objects.items():
        bases = [base for base in (unittest.TestCase, Exception) if isinstance(value, base)]
        for name in sorted(set(dir(value)).difference(*(dir(base()) for base in bases))):
            # This looks on the class, since reading a remote place's `device` is a request.
            on_class = getattr(type(value), name, None)
            if not name.startswith("_"):
                is_method = inspect.isroutine(on_class) and callable(on_class)
                yield f"{owner}.{name}", describe(getattr(value, name)) if is_method else "value"
            elif OPERATOR.fullmatch(name) and inspect.isfunction(on_class):
                yield f"{owner}.{name}", "value"


def imported(dotted):
    """Describes `module.name` or `module:name`, or gives None if there is no such thing."""
    try:
        value = pkgutil.resolve_name(dotted)
    except (ImportError, AttributeError) as error:
        if error.name != "ray":
            return None
        # The tests do without the extra `ray`, so this looks for the name in the source.
        module, name = dotted.split(":")
        source = Path(importlib.util.find_spec(module).origin).read_text()
        return "value" if re.search(rf"^(def )?{name}\b", source, re.MULTILINE) else None
    return describe(value) if inspect.isroutine(value) and ":" not in dotted else "value"


def command(*arguments):
    """The exit status and the output of `python -m opwire`, run in this process to be quick."""
    with (
        mock.patch.multiple(sys, argv=["opwire", *map(str, arguments)], path=sys.path.copy()),
        mock.patch.dict(os.environ, clean_environment(), clear=True),
        contextlib.redirect_stdout(io.StringIO()) as output,
        contextlib.redirect_stderr(output),
    ):
        try:
            runpy.run_module("opwire", run_name="__main__")
        except SystemExit as stopped:
            return stopped.code or 0, output.getvalue()
    return 0, output.getvalue()


def rows(text, heading):
    """The terms under a heading of a help text, each with its description."""
    for section in re.findall(rf"^{heading}:\n((?: .*\n?)+)", text, re.MULTILINE):
        for row in re.split(r"\n(?=  \S)", section):
            term, *rest = re.split(r"\s{2,}", row.strip())
            yield term, " ".join(rest)


def flags(program, text, heading):
    for term, description in rows(text, heading):
        words = re.split(r"[ ,=/]+", term)
        kind = "a switch" if words[-1].startswith("-") else "an option"
        default = "".join(re.findall(r"\[default: [^\]]*\]", description))
        yield from ((f"{program} {w}", f"{kind} {default}".strip()) for w in words if w[0] == "-")


def commands():
    for words in [[], *([name] for name, _ in rows(command("--help")[1], "Commands"))]:
        program, text = " ".join(["opwire", *words]), command(*words, "--help")[1]
        yield f"{program}: required arguments and flags", text.count("required]")
        yield from flags(program, text, "Options")


def variables():
    """Each setting of the server with its variable unset and set, and the other variables."""

    def settings(**given):
        with mock.patch.dict(os.environ, clean_environment(**given), clear=True):
            return opwire_server.Settings().model_dump(mode="json")

    for name, default in settings().items():
        variable = f"OPWIRE_{name.upper()}"
        text = "true" if default is False else "debug" if name == "log_level" else "7"
        if settings(**{variable: text})[name] != default:
            yield variable, f"a setting [default: {default}]".replace(".0]", "]")
    for package in ("opwire", "opwire_kernels"):
        for path in sorted(Path(pkgutil.resolve_name(package).__file__).parent.rglob("*.py")):
            for variable in re.findall(r'"(OPWIRE_[A-Z_]+)"', path.read_text()):
                yield f"{variable} in the source", "value"


def plugin():
    def printed(flag):
        arguments = [sys.executable, "-m", "pytest", "-p", "opwire", flag]
        environment = clean_environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
        with tempfile.TemporaryDirectory() as empty:
            return subprocess.check_output([*arguments, empty], env=environment, text=True)

    yield from flags("pytest", printed("--help"), "opwire")
    for name, scope in re.findall(r"^(opwire\w*) (\[\w+ scope\])?", printed("--fixtures"), re.M):
        yield f"fixture {name}", f"a fixture {scope}".strip()
    for name in re.findall(r"^@(pytest\.mark\.opwire\w*)", printed("--markers"), re.MULTILINE):
        yield name, "value"


def reports():
    """The keys of a device's report and of a failed gradient's, and the types of their values."""

    def walk(path, value):
        if isinstance(value, dict):
            for key, item in value.items():
                yield from walk(f"{path}.{key}", item)
        elif isinstance(value, list):
            for item in value:
                yield from walk(f"{path}[]", item)
        elif value is not None:
            yield path, type(value).__name__.replace("int", "number").replace("float", "number")

    passed = ow.validate("neg", place=ow.place("cpu"), allow=["signed-zero"], **calls.QUICK)
    yield "report's format", "{format} {version}".format(**json.loads(passed.to_json()))
    for report in (passed, calls.fault("gradient"), calls.fault("attribute")):
        yield from walk("report", json.loads(report.to_json()))


PARTS = {each.__name__: each for each in (exported, members, commands, variables, plugin, reports)}


def breaks(old, new):
    """Why something written for the description `old` could fail with `new`; empty if it cannot."""
    if new is None:
        return ["it is gone"]
    if isinstance(old, int):
        return [f"there were {old}, and there are {new}"] if new > old else []
    if old.startswith("(") and new.startswith("("):
        return [f"{reason}; it was {old}, and is {new}" for reason in _call_breaks(old, new)]
    return [] if old == new else [f"it was {old}, and is {new}"]


def _call_breaks(*texts):
    functions = (eval(f"lambda {text[1:-1]}: 0", {"inf": float("inf")}) for text in texts)
    before, after = ([*inspect.signature(each).parameters.values()] for each in functions)
    added = after.copy()
    for at, was in enumerate(before):
        if was.kind in (was.VAR_POSITIONAL, was.VAR_KEYWORD):
            # A new positional parameter would take an argument that went to `*args`.
            pool = after[at : at + 1] if was.kind == was.VAR_POSITIONAL else after
            found = [now for now in pool if now.kind == was.kind]
        else:
            pool = after if was.kind == was.KEYWORD_ONLY else after[at : at + 1]
            found = [now for now in pool if now.kind in (was.kind, was.POSITIONAL_OR_KEYWORD)]
            found = [
                now for now in found if now.name == was.name or was.kind == was.POSITIONAL_ONLY
            ]
        added = [now for now in added if now not in found]
        if not found:
            yield f"`{was.name}` is removed, renamed or moved"
        elif was.default is not was.empty and found[0].default != was.default:
            yield f"`{was.name}` has another default"
    for now in added:
        if now.default is now.empty and now.kind not in (now.VAR_POSITIONAL, now.VAR_KEYWORD):
            yield f"`{now.name}` is required where it was not"
