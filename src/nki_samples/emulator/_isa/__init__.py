"""The emulator's `nki.isa`.

Each instruction checks its operands as the compiler would, and issues a function that computes
its result when the launch executes.
"""

# ruff: noqa: F401 (what is imported here is the module's content)

from typing import TYPE_CHECKING

from nki_samples.emulator._errors import NkiValidationError, missing_names
from nki_samples.emulator._isa import _enums as constants
from nki_samples.emulator._isa._arithmetic import (
    activation,
    activation_reduce,
    exponential,
    reciprocal,
    scalar_tensor_tensor,
    tensor_scalar,
    tensor_scalar_reduce,
    tensor_tensor,
)
from nki_samples.emulator._isa._control import (
    VirtualRegister,
    core_barrier,
    register_alloc,
    register_load,
    register_move,
    register_store,
    sendrecv,
)
from nki_samples.emulator._isa._dma import dma_compute, dma_copy, dma_transpose
from nki_samples.emulator._isa._enums import (
    dge_mode,
    dma_engine,
    engine,
    matmul_perf_mode,
    nc_version,
    oob_mode,
    reduce_cmd,
)
from nki_samples.emulator._isa._fill import (
    affine_select,
    iota,
    memset,
    range_select,
    select_reduce,
    tensor_copy,
    tensor_copy_predicated,
)
from nki_samples.emulator._isa._matmul import nc_matmul, nc_transpose
from nki_samples.emulator._isa._reductions import (
    bn_aggr,
    bn_stats,
    tensor_partition_reduce,
    tensor_reduce,
    tensor_scalar_cumulative,
    tensor_tensor_scan,
)
from nki_samples.emulator._isa._search import (
    max8,
    nc_find_index8,
    nc_match_replace8,
    nc_n_gather,
    nc_stream_shuffle,
    nonzero_with_count,
)
from nki_samples.emulator._trace import current_core

tensor_engine, vector_engine, scalar_engine = engine.tensor, engine.vector, engine.scalar
gpsimd_engine, unknown_engine = engine.gpsimd, engine.unknown

_VERSIONS = {"trn1": nc_version.gen2, "trn2": nc_version.gen3, "trn3": nc_version.gen4}


def get_nc_version() -> nc_version:
    return _VERSIONS[current_core().chip]


def get_nc_sub_version() -> int:
    return 0


if not TYPE_CHECKING:  # so that mypy still reports a name that is not offered
    __getattr__ = missing_names(
        "nki.isa",
        """NkiInstruction activate2 dropout local_gather nc_matmul_mx quantize_mx rand2
        rand_get_state rand_set_state rng sequence_bounds set_rng_seed topk""",
    )
