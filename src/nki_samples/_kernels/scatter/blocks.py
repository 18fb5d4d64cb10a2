"""HBM that two cores share."""

from nki_samples._kernels.cores import hbm_scratch as scratch
from nki_samples._kernels.cores import wait_for_other_core

__all__ = ["scratch", "wait_for_other_core"]
