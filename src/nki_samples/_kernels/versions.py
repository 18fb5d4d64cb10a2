"""Which chip, and which release of NKI, a kernel is compiled for."""

from nki_samples._runtime.nki import nisa, nki_release

HAS_NKI_0_7 = nki_release() >= (0, 7, 0)


def is_trn2() -> bool:
    return nisa.get_nc_version() >= nisa.nc_version.gen3  # or newer
