"""The options of a validation, checked."""

import math
import numbers
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from opwire_kernels.errors import InvalidArgument, brief, suggestion

from . import catalogue
from .allowances import ALLOWANCES
from .judge import Rules, own_oracle
from .messages.requests import ValidationRequest
from .reports.report import ReportHeading
from .subjects import Function

_SEED_LIMIT = 2**63


@dataclass(frozen=True, slots=True)
class JudgeOptions:
    """Which cases are drawn, and the rules by which they are judged."""

    seed: int
    level: str
    rules: Rules
    progress: bool = False
    """Whether to show a progress bar, where standard error is a terminal."""

    @staticmethod
    def checked(seed: object, level: str, rules: Rules, progress: bool = False) -> "JudgeOptions":
        """Checks a caller's values. A seed of None is replaced by a fresh one."""
        level = _choice("level", level, catalogue.LEVELS)
        return JudgeOptions(_seed(seed), level, rules, progress)

    @staticmethod
    def requested(request: ValidationRequest) -> "JudgeOptions":
        rules = replace(checked_rules(request.allow, request.slack), wants_gradients=request.grad)
        return JudgeOptions.checked(request.seed, request.level, rules)

    def heading(self, named: Collection[str] | None) -> ReportHeading:
        """Starts the report, in which each of the `named` dtypes must have a real pass."""
        return ReportHeading(self.seed, self.level, self.rules.allow, self.rules.slack, named)


def checked_rules(
    allow: Sequence[str],
    slack: object,
    reference: Function | None = None,
    reference_vjp: Function | None = None,
) -> Rules:
    """Checks a caller's values. With a `reference`, the right answers come from that function."""
    allow = [_choice("allow", each, ALLOWANCES) for each in allow]
    if not isinstance(slack, numbers.Real) or not 0 < float(slack) < math.inf:
        raise InvalidArgument(f"validate: expected a finite slack above 0, got {brief(slack)}")
    leniency = tuple(sorted(set(allow))), float(slack)
    if reference is None:
        return Rules(*leniency)
    return Rules(*leniency, own_oracle(reference, reference_vjp), reference_vjp is not None)


def _choice(name: str, value: object, choices: Collection[str]) -> str:
    if not (isinstance(value, str) and value.strip().lower() in choices):
        raise InvalidArgument(
            f"validate: expected {name} among {', '.join(choices)}, "
            f"got {brief(value)}{suggestion(str(value), choices)}"
        )
    return value.strip().lower()


def _seed(seed: object) -> int:
    if seed is None:
        return secrets.randbits(32)
    if not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < _SEED_LIMIT:
        raise InvalidArgument(f"validate: expected a seed from 0 to 2**63 - 1, got {brief(seed)}")
    return int(seed)
