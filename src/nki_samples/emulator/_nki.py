"""The emulator's `nki`: `jit` and `simulate`."""

from __future__ import annotations

import functools
import inspect
import operator
import pkgutil
import threading
from collections.abc import Callable
from itertools import chain
from typing import Any, overload

from nki_samples._host.chip import chip_name
from nki_samples.emulator import _hazards, _races
from nki_samples.emulator._arguments import Arguments, Journal, holds_jax, launch_in_jax, map_leaves
from nki_samples.emulator._errors import NkiValidationError, not_offered, refuse
from nki_samples.emulator._execute import check_written, execute
from nki_samples.emulator._isa import _check as check
from nki_samples.emulator._memory import HBM, SHARED_HBM, Allocation, Mask
from nki_samples.emulator._subset import check_python, report
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import (
    CORE,
    Core,
    Launch,
    Trace,
    current_recording,
    setting,
    uncollected,
)

_COMPILER_OPTIONS = ("debug_kernel", "experimental_flags", "show_compiler_tb")  # ignored here
_DEVICE = threading.RLock()  # which runs one launch at a time


class Kernel:
    """A function to launch: `kernel(...)` on one core, `kernel[2](...)` on two."""

    def __init__(self, func: Callable[..., Any], grid: int | None = None) -> None:
        functools.update_wrapper(self, func)
        self.func = func
        self._grid = grid

    def __getitem__(self, cores: int) -> Kernel:
        if cores not in (1, 2):
            refuse(f"the number of cores must be 1 or 2, got {cores!r}")
        return Kernel(self.func, cores)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if CORE.get() is not None:  # one kernel calling another is inlined
            return self.func(*args, **kwargs)
        chip = chip_name()
        if chip == "trn1" and self._grid == 2:
            refuse("kernel[2] needs trn2 or trn3, since a trn1 launch has one core")
        bound = inspect.signature(self.func).bind(*args, **kwargs)
        check_python(self.func, bound.arguments)
        launch = functools.partial(self._launch, chip)
        if holds_jax(bound.arguments):
            return launch_in_jax(launch, (args, kwargs))
        return launch((args, kwargs))

    def with_schedule(self, edges: object) -> Kernel:
        """Edges only hold back the compiler's reordering, and nothing is reordered here."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by name, as functions are. A decorated function's name now means its kernel."""
        name = f"{self.func.__module__}:{self.func.__qualname__}"
        named = None if "<locals>" in name or "<lambda>" in name else pkgutil.resolve_name(name)
        if not isinstance(named, Kernel) or named.func is not self.func:
            return Kernel, (self.func, self._grid)
        if self._grid is not None:
            return operator.getitem, (Kernel(self.func), self._grid)
        return pkgutil.resolve_name, (name,)

    def _launch(self, chip: str, given: tuple[tuple[Any, ...], dict[str, Any]]) -> Any:
        """Trace each core, check the traces together, and execute them unless only recording."""
        record = current_recording()
        arguments = Arguments(chip, takes_meta=record is not None)
        bound = inspect.signature(self.func).bind(*given[0], **given[1])
        for name, value in bound.arguments.items():
            bound.arguments[name] = map_leaves(arguments.convert, name, value)

        with uncollected():
            shared: list[Allocation] = []
            traces, returned = [], []
            for index in range(self._grid or 1):
                core = Core(chip, index, self._grid, shared)
                returned.append(self._trace(core, bound))
                report(self.func, core.rejected)
                _hazards.check_forwarding(core.trace)
                traces.append(core.trace)
            outputs = self._outputs(returned[0], chip, shared)
            _hazards.check_meetings(traces)
            for trace in traces:
                _hazards.check_banks(trace)

            recorded = []
            if record is not None:
                recorded = [list(trace) for trace in traces]  # since executing empties a trace
                record.launches.append(Launch(self.func.__name__, chip, recorded))
            computed = record is None or (record.values and arguments.meta is None)
            if computed:
                with _DEVICE:
                    self._run(traces, chip, arguments, outputs)
            else:
                _races.check_words(traces)
            results = [arguments.result(output, computed) for output in outputs]
            if computed:
                for step in chain(*recorded):  # a record needs none of the data
                    for view in step.reads + step.writes:
                        view.allocation.data, view.allocation.undefined = None, Mask(True)
            return results[0] if isinstance(returned[0], Tensor) else tuple(results)

    def _trace(self, core: Core, bound: inspect.BoundArguments) -> Any:
        """Run the kernel's Python for one core, and give what it returns."""
        try:
            with setting(CORE, core):
                returned = self.func(*bound.args, **bound.kwargs)
        except AttributeError as error:
            if error.name == "depends_on":  # instructions return nothing here
                not_offered("NkiInstruction.depends_on")
            raise
        if core.open_loops:
            raise NkiValidationError(
                f"{core.open_loops[-1]}: a device loop must run to its end, and a register "
                "can decide only a `while`; got `break`, `return` or `if`"
            )
        return returned

    def _outputs(self, returned: Any, chip: str, shared: list[Allocation]) -> list[Tensor]:
        outputs = list(returned) if isinstance(returned, (tuple, list)) and returned else [returned]
        # AWS's tutorials return private HBM, which on one core is all there is.
        allowed = SHARED_HBM if self._grid == 2 else HBM
        for output in outputs:
            if not isinstance(output, Tensor) or output.buffer not in allowed:
                raise NkiValidationError(
                    f"{self._where()}: a kernel must return tensors in shared_hbm, got {output}"
                )
            check.allocation(output.allocation)
        kept = {output.allocation for output in outputs}
        for allocation in shared:
            if chip == "trn1" and allocation.fits and allocation not in kept:
                raise NkiValidationError(
                    f"{self._where()}: scratch must be in nl.private_hbm on trn1, where "
                    f"shared_hbm holds only outputs, got {allocation.label}"
                )
        return outputs

    def _run(
        self, traces: list[Trace], chip: str, arguments: Arguments, outputs: list[Tensor]
    ) -> None:
        watchers = _races.watch_races(traces)
        arguments.attach(watchers)
        updated = [allocation for allocation in watchers if allocation in arguments]
        with Journal() as journal:  # so that an error or Ctrl-C leaves the arguments as they were
            for allocation in updated:
                watchers[allocation].append(journal)
            execute(traces, chip, watchers)
            for output in outputs + [Tensor.whole(allocation) for allocation in updated]:
                check_written(output, self._where())
            for allocation in updated:
                arguments.write_back(allocation, journal)
            journal.pop_all()  # the updates stay

    def _where(self) -> str:
        code = inspect.unwrap(self.func).__code__
        return f"{code.co_filename}:{code.co_firstlineno}: {self.func.__name__}"


@overload
def jit(fn: Callable[..., Any]) -> Kernel: ...
@overload
def jit(fn: None = None, **kwargs: Any) -> Callable[[Callable[..., Any]], Kernel]: ...
def jit(fn: Callable[..., Any] | None = None, **kwargs: Any) -> Any:
    """Make a function a kernel."""
    for option in kwargs:
        if option in ("mode", "platform_target"):
            refuse(f"{option}= was removed from NKI")
        if option not in _COMPILER_OPTIONS:
            not_offered(f"the option {option}")
    return simulate if fn is None else simulate(fn)


def simulate(kernel: Callable[..., Any]) -> Kernel:
    """Here every launch is simulated, so this only wraps a plain function."""
    return kernel if isinstance(kernel, Kernel) else Kernel(kernel)
