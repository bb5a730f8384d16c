"""The paged form of a Python kernel: what it is given, and what it may declare.

A kernel is a class that its module lists in `TUNE`. It need not import this module. It declines by raising
NotImplementedError with the reason, from any of its methods.
"""

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from mla_tune.routes import Geometry

# What a kernel may assume, where the caller promises it.
PROMISES = {
    "no_lse": "the log-sum-exp is not read",
    "padding": "unused slots and table entries hold finite numbers and real pages, and empty sequences' rows"
    " are not read",
    "replan": "plan is called after every change of the lengths or pages, also before a graph's replay",
    "fixed_scales": "scales, sm_scale and sinks stay, and a capture follows an eager call with the same ones",
}


class Shape(NamedTuple):
    """What stays the same for one instance of a kernel."""

    geometry: Geometry
    device: torch.device
    batch: int
    q_len: int  # new tokens of each sequence


class Sequences(NamedTuple):
    """One step's sequences. A graph's replay finds new values in the same tensors.

    A sparse layer has lists instead, so there both tensors are empty.
    """

    kv_lens: Tensor  # int32 [batch], new tokens included; 0 for an empty sequence
    block_table: Tensor  # int32 [batch, pages]; entries past a sequence's end may hold anything
    kv_capacity: int  # no sequence is longer
    max_kv_len: int  # a hint, or 0; it may affect only the speed
    global_lens: Tensor | None = None  # with cp_size


class Layer(NamedTuple):
    """One layer's operands, as `Attention.run` describes them. Any may be a strided view."""

    q: Tensor  # [batch * q_len, heads, qk_dim]
    cache: Tensor  # MLA: [pages, page_size, row]. GQA: K, as [pages, page_size, kv_heads, row]
    cache_scale: Tensor | None
    v_cache: Tensor | None
    v_scale: Tensor | None
    sm_scale: float
    wants_lse: bool
    out: Tensor | None = None  # where the caller wants the output; any other that is returned is copied there
    # These are set where the geometry has them, and so only for kernels with their features.
    sinks: Tensor | None = None
    q_scale: Tensor | None = None
    blocks: Tensor | None = None
    indices: Tensor | None = None  # [tokens, width]
    index_lens: Tensor | None = None
    cache2: Tensor | None = None
    cache2_scale: Tensor | None = None
    indices2: Tensor | None = None
    index_lens2: Tensor | None = None
    weights: Tensor | None = None  # as `Indexer.run` describes them


class Kernel:
    """A base for those who want one. A class without these attributes gets these values."""

    features: ClassVar[str] = "mla q_bf16 bf16"  # in the words of `mla-tune kernels`
    precision: ClassVar[str] = "exact"
    assumes: ClassVar[tuple[str, ...]] = ()  # of PROMISES
    sized_by_capacity: ClassVar[bool] = False  # Its work follows kv_capacity, and not the lengths.

    def __init__(self, shape: Shape, **params: Any) -> None:
        self.shape, self.params = shape, params

    # A kernel may also define `plan(self, sequences)`, which runs once a step and is timed apart. It must be
    # capturable, unless the kernel assumes "replan". Then it may read the lengths on the host, and must leave
    # its results in the same tensors each time.

    def run(self, sequences: Sequences, layer: Layer) -> Tensor | tuple[Tensor, Tensor]:
        """The output [tokens, heads, v_dim] and, if wanted, the log-sum-exp [tokens, heads] in base e.

        An indexer returns its keys' positions: int32 [tokens, topk], in any order and then -1.
        """
        raise NotImplementedError("it has no run")
