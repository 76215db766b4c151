"""A specification, its candidate and its examples, from objects or from files."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, cast

import torch

from opwire_kernels.errors import InvalidArgument, brief

from ..examples import Examples
from ..function_validation import FunctionValidation
from ..loading import assigned_names, check_apart, is_bare_file, load_named, load_with_sizes
from ..sizes import Sizes
from ..supervision import Supervisor
from ..user_code import call_user, error_with_line
from .functions import TorchFunction


@dataclass(frozen=True, slots=True)
class Pairing:
    """What is judged, at one choice of sizes."""

    specification: TorchFunction | None
    """None in a replay that has the answers at hand."""
    candidate: TorchFunction
    examples: Examples


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds PyTorch's global generators, and puts the caller's state back afterwards."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(gpus):
        torch.manual_seed(seed)
        yield


class Pairings:
    """Makes the pairing for each choice of sizes.

    Only files in KernelBench's format differ by size: their models are built from those sizes.
    """

    def __init__(self, asked: FunctionValidation, seed: int, supervisor: Supervisor) -> None:
        specification, inputs, dims = asked.specification, asked.inputs, asked.dims
        self._specification, self._candidate, self._seed = specification, asked.candidate, seed
        self._training, self._name = asked.training, ""
        self.unbuildable: list[Sizes] = []
        """The sizes at which building the candidate has ended a process."""
        check_apart(specification, asked.candidate)
        self.supervisor = supervisor
        with self._loading():
            self._inputs = load_named(inputs) if isinstance(inputs, str) else inputs
        self.dims = dims
        self._at = functools.lru_cache(2)(self._built)
        if is_bare_file(specification) and inputs is None:
            assigned = assigned_names(str(specification))
            for name in dims.keys() - assigned:
                raise InvalidArgument(
                    f"validate: dims has {name!r}, but {specification} sets only "
                    f"{', '.join(sorted(assigned)) or 'nothing'} at its top level"
                )

    def at(self, sizes: Sizes) -> Pairing:
        by_size = is_bare_file(self._specification) or is_bare_file(self._candidate)
        return self._at(tuple(sizes.items()) if by_size else ())

    @contextlib.contextmanager
    def _loading(self) -> Iterator[None]:
        """A file may draw random numbers as it is imported, and any may import the candidate."""
        with seeded(self._seed), self.supervisor.watching():
            yield

    def _built(self, items: tuple[tuple[str, int], ...]) -> Pairing:
        with self._loading():
            pairing = self._loaded(dict(items))
        pairing.candidate.supervisor = self.supervisor
        return pairing

    def _loaded(self, sizes: Sizes) -> Pairing:
        problem, specification = None, None
        if is_bare_file(self._specification):
            problem = load_with_sizes(str(self._specification), sizes)
            specification = self._model(problem, "Model", problem)
        elif self._specification is not None:
            specification = self._function("specification", self._specification)
        candidate = self._candidate_at(sizes, problem)
        pairing = Pairing(specification, candidate, Examples([], self.dims))
        if self._inputs is not None:
            return replace(pairing, examples=Examples.checked(self._inputs, self.dims))
        if problem:
            get_inputs = _member(problem, "get_inputs")
            return replace(pairing, examples=Examples(lambda **_: get_inputs(), self.dims))
        return pairing

    def _candidate_at(self, sizes: Sizes, problem: ModuleType | None) -> TorchFunction:
        """Once a model has been built, one that cannot be at other sizes fails only their cases."""
        if not is_bare_file(self._candidate):
            return self._function("candidate", self._candidate)
        try:
            if sizes in self.unbuildable:
                raise InvalidArgument("building it at these sizes ended its process")
            solution = load_with_sizes(str(self._candidate), sizes)
            model = self._model(solution, "ModelNew", problem or solution)
        except InvalidArgument as error:
            if not self._name:
                raise
            return TorchFunction(functools.partial(_raise, error.__cause__ or error), self._name)
        self._name = model.name
        return model

    def _function(self, role: str, given: Any) -> TorchFunction:
        function = load_named(given) if isinstance(given, str) else given
        module, modes = getattr(function, "__self__", function), self._training.get(role)
        if modes and isinstance(module, torch.nn.Module):
            for name, part in module.named_modules():
                part.training = modes.get(name, part.training)
        return _as_function(role, function)

    def _model(self, file: ModuleType, name: str, problem: ModuleType) -> TorchFunction:
        kind = _member(file, name)
        try:
            with seeded(self._seed):
                arguments = call_user(getattr(problem, "get_init_inputs", tuple))
            with seeded(self._seed):
                return TorchFunction(call_user(kind, *arguments))
        except Exception as error:
            has_arguments = hasattr(problem, "get_init_inputs")
            hint = "" if has_arguments else "; it needs a --spec that has get_init_inputs"
            raise InvalidArgument(
                f"validate: cannot build {name}: {error_with_line(error)}{hint}"
            ) from error


def _member(file: ModuleType, name: str) -> Callable[..., Any]:
    if not callable(found := getattr(file, name, None)):
        raise InvalidArgument(
            f"validate: expected {file.__file__} to define {name}, as KernelBench's format does; "
            "or name a function in it, as file.py:name"
        )
    return found  # type: ignore[no-any-return]


def _raise(error: BaseException, *_: object) -> None:
    raise error


def _as_function(role: str, function: Any) -> TorchFunction:
    if isinstance(function, type) and issubclass(function, torch.autograd.Function):
        return TorchFunction(cast(Any, function).apply, function.__name__)
    if not callable(function) or isinstance(function, type):
        hint = "; pass an instance of it" if isinstance(function, type) else ""
        raise InvalidArgument(
            f"validate: expected a function or a module as the {role}, got {brief(function)}{hint}"
        )
    return TorchFunction(function)
