"""The kernels that one name may mean, and which of them takes a launch's arguments."""

from collections.abc import Callable, Sequence

from ....errors import CompileError, InvalidArgument
from ....jobs.arguments import KernelArgument
from ....jobs.launches import KernelSource
from ..source import CompileTarget, DeviceCode, device_code
from .diagnostics import NO_SUCH_INSTANCE
from .runners import CompiledKernel
from .signature import check_arguments


class KernelOverloads:
    """Compiles each by itself. Raises `CompileError` only if none compiles."""

    def __init__(
        self,
        program: KernelSource,
        target: CompileTarget,
        compile_one: Callable[[DeviceCode], CompiledKernel],
    ) -> None:
        self.compiled: list[tuple[str, CompiledKernel]] = []
        """With where each is defined."""
        first, errors = device_code(program, target), []
        for at, place in enumerate(first.overloads or [""]):
            try:
                code = device_code(program, target, at) if at else first
                self.compiled.append((place, compile_one(code)))
            except CompileError as error:
                errors.append(error.message)
        # One whose template parameters do not fit the name was not meant. Another may have been.
        self._errors = [message for message in errors if NO_SUCH_INSTANCE not in message]
        if not self.compiled:
            raise CompileError((self._errors or errors)[0])

    def taking(self, args: Sequence[KernelArgument]) -> CompiledKernel:
        fitting, refusals = [], []
        for place, kernel in self.compiled:
            try:
                check_arguments(kernel.parameters, args)
                fitting.append((place, kernel))
            except InvalidArgument as error:
                refusals.append(f"at {place}, {error}" if self.compiled[1:] else error.message)
        if len(fitting) > 1:
            places = " and ".join(place for place, _ in fitting)
            raise InvalidArgument(f"the arguments fit its overloads at {places}; rename one")
        if fitting:
            return fitting[0][1]
        if self._errors:
            raise CompileError(self._errors[0])
        raise InvalidArgument("\n".join(refusals))
