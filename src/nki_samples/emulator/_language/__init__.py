"""The emulator's `nki.language`."""

# ruff: noqa: F401, F403 (what is imported here is the module's content)

import inspect
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from nki_samples.emulator import _memory
from nki_samples.emulator._errors import missing_names, not_offered
from nki_samples.emulator._isa._control import device_print, dynamic_range, fori_loop, while_loop
from nki_samples.emulator._language._allocate import *
from nki_samples.emulator._language._elementwise import *
from nki_samples.emulator._language._reduce import *
from nki_samples.emulator._memory import MemoryRegion
from nki_samples.emulator._numbers import NOT_OFFERED
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import current_core

NkiTensor = Tensor
DType = dtype = str

float32, bfloat16, float16 = "float32", "bfloat16", "float16"
int32, int16, int8 = "int32", "int16", "int8"
uint32, uint16, uint8 = "uint32", "uint16", "uint8"
float8_e4m3, float8_e4m3fn, float8_e5m2 = "float8_e4m3", "float8_e4m3fn", "float8_e5m2"
float8_e8m0fnu, bool_ = "float8_e8m0fnu", "bool"


def static_range(start: int, stop: int | None = None, step: int = 1) -> range:
    return range(0, start, step) if stop is None else range(start, stop, step)


affine_range = sequential_range = static_range


class NKIObject:
    """The base of every class that a kernel may use. It makes `@dataclass` optional."""

    def __init_subclass__(cls) -> None:
        """A default makes a field, with an annotation or without."""
        fields = inspect.get_annotations(cls)
        for name, default in vars(cls).items():
            # Methods and properties have `__get__`, and `dataclass` refuses a mutable default.
            if not name.startswith("_") and default.__hash__ and not hasattr(default, "__get__"):
                fields.setdefault(name, Any)
        cls.__annotations__ = fields

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        fields = list(inspect.get_annotations(type(self)))
        if len(args) > len(fields):
            raise TypeError(f"{type(self).__name__} has {len(fields)} fields, got {len(args)}")
        vars(self).update(zip(fields, args, strict=False), **kwargs)
        self.__post_init__()

    def __post_init__(self) -> None:
        pass


class _TileSize:
    """The sizes of SBUF depend on the chip, and so are known only inside a kernel."""

    pmax = gemm_stationary_fmax = _memory.PARTITIONS
    psum_fmax = psum_bank_fmax = gemm_moving_fmax = bn_stats_fmax = 512
    psum_fmax_bytes = psum_bank_fmax_bytes = _memory.PSUM_BANK_BYTES
    psum_num_banks = _memory.PSUM_BANKS
    psum_min_align = sbuf_min_align = 4

    @property
    def sbuf_fmax_bytes(self) -> int:
        return _memory.USABLE_SBUF_BYTES[current_core().chip]

    total_available_sbuf_size = sbuf_fmax_bytes

    @property
    def sbuf_fmax(self) -> int:
        return self.sbuf_fmax_bytes // 4

    @property
    def sbuf_size_bytes(self) -> int:
        return _memory.PARTITIONS * _memory.SBUF_BYTES[current_core().chip]


tile_size = _TileSize()


def is_sbuf(buffer: MemoryRegion) -> bool:
    return buffer in _memory.SBUF


def is_psum(buffer: MemoryRegion) -> bool:
    return buffer in _memory.PSUM


def is_on_chip(buffer: MemoryRegion) -> bool:
    return buffer in _memory.ON_CHIP


def is_hbm(buffer: MemoryRegion) -> bool:
    return buffer in _memory.HBM


def ds(start: int, size: int) -> slice:
    return slice(start, start + size)


def expand_dims(x: Tensor, axis: int) -> Tensor:
    return x.expand_dim(axis + x.ndim + 1 if axis < 0 else axis)


def no_reorder() -> AbstractContextManager[None]:
    """Here instructions always keep their order."""
    return nullcontext()


def program_id(axis: int = 0) -> int:
    _check_grid_axis(axis)
    return current_core().index


def num_programs(axes: int = 0) -> int:
    _check_grid_axis(axes)
    return current_core().grid or 1


def program_ndim() -> int:
    return 0 if current_core().grid is None else 1


def _check_grid_axis(axis: int) -> None:
    if axis != 0:
        not_offered(f"a launch grid with axis {axis}")


if not TYPE_CHECKING:  # so that mypy still reports a name that is not offered
    _missing = missing_names(
        "nki.language", "abs_max abs_min average bypass dropout fmod mod prelu rand random_seed"
    )

    def __getattr__(name: str) -> Any:
        return name if name in NOT_OFFERED else _missing(name)
