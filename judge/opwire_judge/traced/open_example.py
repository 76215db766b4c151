"""Makes and judges cases on demand, for a validation, for shrinking and for a replay."""

from collections.abc import Callable
from dataclasses import dataclass

from opwire_kernels.errors import InvalidArgument

from ..examples import ExampleKey
from ..variations import EXAMPLE, Variation, variations
from ..verdicts import Comparison
from . import op_kinds
from .cases import CaseOptions, ExampleCases, specification_failed
from .functions import FunctionCase, TorchFunction
from .graph import Graph
from .judging import CaseJudge, Unjudgeable
from .memory import is_out_of_memory
from .noise import multiplications
from .pairing import Pairings
from .timed_cases import TimedCases, timed_number

_STEP_OVERHEAD = 4000
_MULTIPLICATIONS_PER_ELEMENT = 10


class OpenExample:
    """One example, on which the specification has run and been recorded."""

    def __init__(self, setup: "FunctionSetup", key: ExampleKey) -> None:
        self._setup = setup
        self.cases = ExampleCases(setup.pairings.at(key.sizes), key, setup.options)
        try:
            self._first: CaseJudge | None = self._judge(Variation(EXAMPLE))
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, InvalidArgument):
                raise
            raise specification_failed(key.label(EXAMPLE), self.cases.dtype, error) from error
        self.cases.learn(self._first.graph)
        self.graph = self._first.graph
        self.work = _work(self.graph)
        """What one of its cases costs, in elements computed."""
        self.without_rule = self._first.envelope.roundings.without_rule
        self._may_be_infinite = self._first.has_infinite_results()
        self.variations = variations(self.cases.inputs(), setup.options.layouts)

    def judge(self, variation: Variation) -> CaseJudge:
        """Raises `Unjudgeable` for a derived case that has to be dropped."""
        first, self._first = self._first, None
        if variation.name == EXAMPLE:
            return first or self._judge(variation)
        del first
        return self.fair_judge(lambda: self.cases.case(variation))

    def fair_judge(self, make: Callable[[], FunctionCase]) -> CaseJudge:
        """Raises `Unjudgeable` unless the specification has a clear answer to the case."""
        try:
            judge = self._setup.judge(self.cases.specification, make())
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise Unjudgeable from None
        judge.check_is_fair(self._may_be_infinite)
        return judge

    def variation_named(self, name: str) -> Variation:
        for variation in (Variation(EXAMPLE), *self.variations):
            if variation.name == name:
                return variation
        raise Unjudgeable

    def case_named(self, name: str) -> FunctionCase:
        """Makes a case again, which may be that of a timed run."""
        if (number := timed_number(name)) is not None:
            return TimedCases(self.cases, self._setup.options.seed).case(number)
        return self.cases.case(self.variation_named(name))

    def _judge(self, variation: Variation) -> CaseJudge:
        return self._setup.judge(self.cases.specification, self.cases.case(variation))


@dataclass(frozen=True, slots=True)
class FunctionSetup:
    """All that a caller has said, from which any case can be made again."""

    pairings: Pairings
    options: CaseOptions
    comparison: Comparison

    def judge(self, specification: TorchFunction, case: FunctionCase) -> CaseJudge:
        return CaseJudge(specification, case, self.comparison, self.options.seed)


def _work(graph: Graph) -> float:
    steps = [step for step in graph.steps if not step.op.is_view]
    sizes = [
        max((graph.forms[n].size for n in step.reads + step.results), default=0) for step in steps
    ]
    products = [multiplications(step, graph) for step in steps if step.name in op_kinds.PRODUCTS]
    return sum(sizes) + _STEP_OVERHEAD * len(steps) + sum(products) / _MULTIPLICATIONS_PER_ELEMENT
