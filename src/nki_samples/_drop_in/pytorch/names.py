"""Which of PyTorch's operators and functions a block lists, and under what name."""

import re
from typing import NamedTuple

from nki_samples._drop_in.pytorch import indexing, spatial
from nki_samples._drop_in.pytorch.spatial import Spatial

_SYNONYMS = {
    "getitem": "index",
    "setitem": "index_put",
    "index_put_impl": "index_put",
    "embedding_bag_forward_only": "embedding_bag",
    "embedding_dense_backward": "embedding backward",
}
# ATen's `embedding_bag` returns tables that only PyTorch's gradient can use, so the function mode
# takes `F.embedding_bag` instead. Under a compiler, the pooling within the last two is hidden.
_WITHOUT_KERNEL = re.compile(
    r"(?P<name>index_reduce|take|put|masked_select|masked_scatter|embedding_bag|max_unpool\dd"
    r"|fractional_max_pool\dd|lp_pool\dd|local_response_norm)"
    r"(_with_indices|\w*(?P<backward>_backward))?"
)


class Listing(NamedTuple):
    name: str  # as `calls` has it
    is_indexing: bool = False  # whether it is of those that `indexing=True` asks for
    in_place: bool = False
    spatial: Spatial | None = None


def listing(name: str) -> Listing | None:
    """That of the function or ATen operator of this name, if it is listed."""
    if operator := spatial.find(name):
        return Listing(operator.name, spatial=operator)
    if name in ("interpolate", "grid_sample"):
        return Listing(name)
    stem = _SYNONYMS.get(name.strip("_"), name.strip("_"))
    if stem in indexing.OURS:
        return Listing(stem, is_indexing=True, in_place=name.endswith("_") and stem != "index")
    if parts := _WITHOUT_KERNEL.fullmatch(stem):
        listed = f"{parts['name']} backward" if parts["backward"] else parts["name"]
        return Listing(listed, is_indexing=parts["name"] == "embedding_bag")
    return None
