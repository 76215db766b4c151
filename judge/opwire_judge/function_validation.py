"""What a caller asks of a validation against PyTorch. Making it needs no PyTorch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .sizes import Dims


@dataclass(frozen=True, slots=True)
class FunctionValidation:
    """The first three are as `validate` takes them: objects, or their names as text."""

    specification: object
    candidate: object
    inputs: object
    dims: Dims = field(default_factory=dict)
    dtypes: Sequence[str] | None = None
    fixed: Sequence[str] = ()
    layouts: bool = False
    time: bool = False
    replay: Path | None = None
    """A failure file. Its one case then runs under the rules that were saved with it."""
    training: Mapping[str, Mapping[str, bool]] = field(default_factory=dict)
    """By role, the modes to set in a module that is loaded by its name."""
