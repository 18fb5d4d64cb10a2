"""The enumerations of `nki.isa`, under its names. This is also `nki.isa.constants`."""

from enum import Enum, IntEnum

engine = Enum("engine", "unknown tensor scalar gpsimd dma vector sync", start=0)
dge_mode = Enum("dge_mode", "unknown swdge hwdge none", start=0)
oob_mode = Enum("oob_mode", "error skip", start=0)
nc_version = IntEnum("nc_version", "gen2 gen3 gen4", start=2)
reduce_cmd = Enum("reduce_cmd", "idle reset reduce reset_reduce load_reduce", start=0)
matmul_perf_mode = Enum("matmul_perf_mode", {"none": "none", "double_row": "double_row"})
dma_engine = Enum("dma_engine", "dma gpsimd_dma", start=1)
