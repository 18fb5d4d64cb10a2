"""Control: registers, loops that run on the device, the meetings of two cores, and printing.

A loop's body is traced once, and the launch repeats it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from nki_samples.emulator._errors import kernel_line, not_offered, refuse
from nki_samples.emulator._isa import _check as check
from nki_samples.emulator._isa import _enums
from nki_samples.emulator._memory import HBM, ON_CHIP, SBUF, SHARED_HBM, Register
from nki_samples.emulator._numbers import INTEGERS, NUMPY, as_float32
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import Instruction, current_core, issue
from nki_samples.emulator._values import array, scalar, undefined, write

Bound = int | Register


class VirtualRegister(Register):
    def __bool__(self) -> bool:
        """`while register:` asks twice from one line: to enter its body, and to leave it."""
        loops = current_core().open_loops
        if loops and loops[-1].options.get("while_line") == kernel_line():
            _end_loop()
            return False
        _begin_loop(partial(_until_zero, self), while_line=kernel_line())
        return True


def register_alloc(x: int | None = None) -> VirtualRegister:
    register = VirtualRegister()
    if x is not None:
        register_move(register, x)
    return register


def register_move(dst: VirtualRegister, src: VirtualRegister | int) -> None:
    _check_integer("src", src)
    _set("register_move", dst, src)


def register_load(dst: VirtualRegister, src: Tensor) -> None:
    _check_element("src", src)
    _set("register_load", dst, src)


def register_store(dst: Tensor, src: VirtualRegister) -> None:
    _check_element("dst", dst)
    _check_register("src", src)

    def run(instruction: Instruction) -> None:
        write(instruction, dst, np.array([scalar(instruction, src)]).astype(NUMPY[dst.dtype]))

    issue("register_store", "sync", dst, (), run, None)


def _set(instruction: str, dst: Register, src: Tensor | Register | int) -> None:
    _check_register("dst", dst)

    def run(instruction: Instruction) -> None:
        dst.value = scalar(instruction, src)

    issue(instruction, "sync", (), (src,), run, None)


def _check_element(argument: str, tensor: Tensor) -> None:
    check.tensor(argument, tensor, SBUF + HBM)
    if tensor.size != 1:
        refuse(f"{argument} must have one element, got {tensor}")
    if tensor.dtype not in INTEGERS:
        not_offered(f"{tensor.dtype} in a register")


def _check_register(argument: str, value: object) -> None:
    if not isinstance(value, Register):
        refuse(f"{argument} must be a register, got {value!r}")


def _check_integer(argument: str, value: object) -> None:
    if not isinstance(value, (int, Register)):
        refuse(f"{argument} must be an integer or a register, got {value!r}")


def dynamic_range(
    start: Bound, stop: Bound | None = None, step: int = 1
) -> Iterator[VirtualRegister]:
    """Gives one register, so that Python runs the body once. The launch then repeats it."""
    first, last = (0, start) if stop is None else (start, stop)
    _check_integer("start", first)
    _check_integer("stop", last)
    if not isinstance(step, int) or step < 1:
        refuse(f"step must be an integer >= 1, got {step!r}")
    counter = VirtualRegister()

    def trips(loop: Instruction) -> Iterator[None]:
        for value in range(scalar(loop, first), scalar(loop, last), step):
            counter.value = value
            yield

    _begin_loop(trips, constant=isinstance(first, int) and isinstance(last, int))
    yield counter
    _end_loop()


def fori_loop(
    lower: Bound, upper: Bound, body_fun: Callable[[VirtualRegister], object], step: int = 1
) -> None:
    for counter in dynamic_range(lower, upper, step):
        body_fun(counter)


def while_loop(
    init: VirtualRegister, body_fun: Callable[[VirtualRegister], VirtualRegister]
) -> None:
    _check_register("init", init)
    condition = register_alloc()
    register_move(condition, init)
    _begin_loop(partial(_until_zero, condition))
    following = body_fun(condition)
    _check_register("the result of body_fun", following)
    register_move(condition, following)
    _end_loop()


def _until_zero(condition: Register, loop: Instruction) -> Iterator[None]:
    while scalar(loop, condition):
        yield


def _begin_loop(trips: Callable[[Instruction], Iterable[object]], **options: object) -> None:
    """Mark where a loop's body starts. It will run once for each item of `trips`."""
    core = current_core()
    issue("loop", "sync", (), (), None, None, trips=trips, sums=[], at=len(core.trace), **options)
    core.open_loops.append(core.trace[-1])


def _end_loop() -> None:
    core = current_core()
    loop = core.open_loops.pop()
    loop.options["length"] = len(core.trace) - 1 - loop.options["at"]


def core_barrier(
    data: Tensor,
    cores: Sequence[int],
    engine: _enums.engine = _enums.engine.gpsimd,
    name: str | None = None,
) -> None:
    """Order the two cores' accesses to `data`, and to no other tensor."""
    _check_two_cores()
    if not isinstance(cores, (tuple, list)) or tuple(cores) != (0, 1):
        refuse(f"cores must be (0, 1), got {cores}")
    check.tensor("data", data, SHARED_HBM)
    runs_on = check.engine(engine, "gpsimd", "vector", "scalar", "tensor", "sync")
    issue("core_barrier", runs_on, data, (data,), None, name)


def sendrecv(
    src: Tensor,
    dst: Tensor,
    send_to_rank: int,
    recv_from_rank: int,
    pipe_id: int,
    dma_engine: _enums.dma_engine = _enums.dma_engine.dma,
    name: str | None = None,
) -> None:
    """Send a tile to one core and receive one from another. The nth meets the other core's nth."""
    _check_two_cores()
    check.member("dma_engine", dma_engine, _enums.dma_engine)
    check.tensor("src", src, SBUF)
    check.tensor("dst", dst, SBUF)
    if (src.shape[0], src.size, src.dtype) != (dst.shape[0], dst.size, dst.dtype):
        refuse(f"dst must have src's shape and dtype, got {dst} and {src}")
    if not {send_to_rank, recv_from_rank} <= {0, 1}:
        refuse(f"ranks must be 0 or 1, got {send_to_rank} and {recv_from_rank}")
    route = {"target": send_to_rank, "source": recv_from_rank, "pipe": pipe_id}
    issue("sendrecv", "dma", dst, (src,), None, name, **route)


def _check_two_cores() -> None:
    core = current_core()
    if core.grid != 2:
        refuse(f"needs two cores, as kernel[2] on trn2 or trn3, got one core on {core.chip}")


def device_print(print_prefix: str, tensor: Tensor) -> None:
    """Print a tensor when the launch reaches this point. Unwritten elements show as `--`."""
    check.tensor("tensor", tensor, ON_CHIP + HBM)

    def run(instruction: Instruction) -> None:
        values, unwritten = array(tensor), undefined(tensor)
        shown = values if tensor.dtype in INTEGERS else as_float32(values)
        print(print_prefix, shown if unwritten is None else np.ma.array(shown, mask=unwritten))

    issue("device_print", "sync", (), (tensor,), run, None)
