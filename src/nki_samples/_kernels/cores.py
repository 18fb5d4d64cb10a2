"""How two cores share a tensor in HBM."""

from nki_samples._runtime.nki import Tensor, nisa, nl


def hbm_scratch(shape: tuple[int, int], dtype: str, name: str, cores: int) -> Tensor:
    """HBM that those cores see. One core has shared HBM only for its outputs."""
    buffer = nl.shared_hbm if cores > 1 else nl.private_hbm
    return nl.ndarray(shape, dtype=dtype, buffer=buffer, name=name)


def wait_for_other_core(tensor: Tensor, cores: int) -> None:
    """Let this core see all that the other, if there is one, has written to `tensor`."""
    if cores > 1:
        nisa.core_barrier(data=tensor, cores=(0, 1))
