"""The entry points for PyTorch functions: a whole validation, and the replay of one failure."""

import contextlib
import importlib.util
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from opwire_kernels.devices import parse_device
from opwire_kernels.errors import DeviceUnavailable, InvalidArgument

from ..examples import ExampleKey
from ..reports.records import Status
from ..reports.render.progress import progress_bar
from ..reports.report import Report
from ..scores import Scores
from ..sizes import combinations
from ..text import printable
from ..variations import EXAMPLE, Variation, next_turn
from ..verdicts import Verdict
from .cases import place_state
from .describe import describe
from .judging import CaseJudge, FunctionCheck, Unjudgeable, judged, observe
from .memory import is_out_of_memory
from .open_example import FunctionSetup, OpenExample
from .pairing import Pairings
from .saved import SavedFunctionFailure
from .shrink import shrink

_ENOUGH_FAILURES = 6
"""After so many in one dtype the verdict is settled, and later examples run only as they are."""


def torch_device(name: str) -> torch.device:
    """PyTorch's device for the name of a local place."""
    kind, index = parse_device(name)
    if kind == "cuda-sim":
        raise InvalidArgument("validate: PyTorch does not run on 'cuda-sim'; use 'cpu' or 'cuda'")
    if kind == "cuda" and (index or 0) >= torch.cuda.device_count():
        raise DeviceUnavailable(f"PyTorch {torch.__version__} finds no device {name!r}")
    on_gpu = kind != "cpu" and torch.cuda.is_available()
    return torch.device("cuda", index or 0) if on_gpu else torch.device("cpu")


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Cases overflow on purpose, and NumPy's warnings would only be noise."""
    with np.errstate(all="ignore"), warnings.catch_warnings(), torch.inference_mode(False):
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


@contextlib.contextmanager
def _running_on(device: torch.device) -> Iterator[Callable[[str], str]]:
    """Lets Triton's kernels run on a CPU. It gives the words for a candidate and where it ran."""
    with contextlib.ExitStack() as stack:
        interpreter = None
        if device.type == "cpu" and importlib.util.find_spec("triton"):
            from .interpreter.launches import interpreting

            interpreter = stack.enter_context(interpreting())

        def subject(candidate: str) -> str:
            where = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
            how = ", in Triton's interpreter" if interpreter and interpreter.has_run else ""
            return f"candidate {candidate}, with PyTorch {torch.__version__} on {where}{how}"

        yield subject


@quietly()
def judge_function(
    setup: FunctionSetup, dtypes: Sequence[str] | None, level: str, progress: bool
) -> Report:
    """Judges the candidate on each example, and on the cases derived from it."""
    seed = setup.options.seed
    first = setup.pairings.at(combinations(setup.pairings.dims, level, seed)[0])
    assert first.specification
    if not first.examples.given:
        raise InvalidArgument(
            "validate: a PyTorch specification needs inputs: a tuple of example arguments, a list "
            "of such tuples, or a function that makes one"
        )
    run = _FunctionRun(setup, first.specification.name, dtypes or (), level)
    by_dtype = first.examples.keys(dtypes, level, seed)
    with (
        _running_on(setup.options.device) as subject_of,
        progress_bar(sum(map(len, by_dtype)), progress) as show,
    ):
        for done, keys in enumerate(by_dtype):
            run.start_a_dtype()
            for number, key in enumerate(keys, done * len(keys)):
                for share, text in run.judge_example(key, len(keys)):
                    show(number + share, text)
        show(sum(map(len, by_dtype)), "shrinking")
        subject = subject_of(first.candidate.name)
        return run.scores.reported(
            subject, None, seed, level, lambda *x: describe(*shrink(setup, *x), setup, subject)
        )


@quietly()
def replay_function(
    saved: SavedFunctionFailure, specification: object, candidate: object, inputs: object
) -> Report:
    """Runs a saved failure again, under the rules that were saved with it."""
    dims = {name: [size] for name, size in saved.key.sizes.items()}
    pairings = Pairings(specification, candidate, inputs, dims, saved.options.seed)
    setup = FunctionSetup(pairings, saved.options, saved.comparison)
    scores = Scores[FunctionCheck](saved.comparison, None)
    with _running_on(saved.options.device) as subject_of:
        scores.record(*_replayed(saved, setup))
        subject = subject_of(pairings.at(saved.key.sizes).candidate.name)
    return scores.reported(
        subject, None, saved.options.seed, "replay", partial(describe, setup=setup, subject=subject)
    )


def _replayed(saved: SavedFunctionFailure, setup: FunctionSetup) -> tuple[FunctionCheck, Verdict]:
    pairing, check, answers = setup.pairings.at(saved.key.sizes), saved.check, saved.answers
    if check is None:
        return _made_again(saved, setup).verdict(pairing.candidate, saved.backward)
    place_state(pairing, saved.key, saved.options.device)
    if pairing.specification:
        judge = setup.judge(pairing.specification, check.case)
        return judge.verdict(pairing.candidate, saved.backward)
    if not answers:
        raise InvalidArgument(f"this file does not hold the answers of {saved.name}: add --spec")
    seen = observe(pairing.candidate, check, saved.comparison)
    if isinstance(seen, Verdict):
        return check, seen
    return check, judged(seen, check, lambda name, _: answers[name], saved.comparison)


def _made_again(saved: SavedFunctionFailure, setup: FunctionSetup) -> CaseJudge:
    pairing = setup.pairings.at(saved.key.sizes)
    if not (pairing.specification and pairing.examples.given):
        raise InvalidArgument(
            f"this file holds only the seed and sizes of its case of {saved.name}: add the --spec "
            "and --inputs that it was found with"
        )
    example = OpenExample(setup, saved.key)
    try:
        return example.judge(example.variation_named(saved.variation))
    except Unjudgeable:
        raise InvalidArgument(
            f"--spec and --inputs do not give the case {printable(saved.variation)!r}; are they "
            "the ones that it was found with?"
        ) from None


class _FunctionRun:
    """One validation, as it goes along."""

    def __init__(self, setup: FunctionSetup, name: str, named: Sequence[str], level: str) -> None:
        self._setup, self._name, self._level = setup, name, level
        self.scores: Scores[FunctionCheck] = Scores(setup.comparison, named)
        self._taken = 0

    def start_a_dtype(self) -> None:
        self._taken = 0

    def judge_example(self, key: ExampleKey, examples: int) -> Iterator[tuple[float, str]]:
        """Before each case it gives how far it has come, and that case's label."""
        yield 0, key.label(EXAMPLE)
        example = None
        with self._or_not_run(key.dtype or "float32", key.label(EXAMPLE)):
            example = OpenExample(self._setup, key)
        if example is None:
            return
        dtype, harder = example.cases.dtype, example.variations
        self._add_notes(example)
        chosen = next_turn(harder, self._taken, example.work, examples, self._level)
        self._taken += len(chosen)
        for at, variation in enumerate([Variation(EXAMPLE), *chosen]):
            if at and self.scores.cell(self._name, dtype).counts[Status.FAILED] >= _ENOUGH_FAILURES:
                return
            yield at / (len(chosen) + 1), f"{dtype}: {key.label(variation.name)}"
            with (
                self._or_not_run(dtype, key.label(variation.name)),
                contextlib.suppress(Unjudgeable),
            ):
                self._judge_case(example.judge(variation), example)

    def _judge_case(self, judge: CaseJudge, example: OpenExample) -> None:
        check, verdict = judge.verdict(example.cases.candidate, False)
        self.scores.record(check, verdict)
        if check.case.upstream and verdict.status is Status.PASSED:
            del verdict
            self.scores.record(*judge.verdict(example.cases.candidate, True))
        elif check.case.upstream:
            # Gradients of a wrong result would only tell the same story again.
            status = Status.NOT_RUN if verdict.mismatch else verdict.status
            self.scores.record(replace(check, backward=True), Verdict(status))

    @contextlib.contextmanager
    def _or_not_run(self, dtype: str, label: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            cell, reason = self.scores.cell(self._name, dtype), str(error).splitlines()[:1]
            cell.forward.counts[Status.NOT_RUN] += 1
            self.scores.note(
                cell, "memory", f"not run, for want of memory: {': '.join([label, *reason])}"
            )

    def _add_notes(self, example: OpenExample) -> None:
        cell = self.scores.cell(self._name, example.cases.dtype)
        for topic, text in example.cases.notes.items():
            self.scores.note(cell, topic, text)
        for step in example.without_rule:
            text = (
                f"{step.op} at {step.line} has no rule for its rounding, so its budget is a guess"
            )
            self.scores.note(cell, step.name, text)
