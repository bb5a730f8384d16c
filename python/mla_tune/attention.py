"""Plan once per step, run once per layer.

Under torch.compile both are custom ops. Eager calls go straight to the library, since an op costs more host
time than a short kernel takes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from mla_tune._batch import Batch
from mla_tune._layer import Layer
from mla_tune._planned import Planned, instances


class Attention(Planned):
    """Decode attention for one geometry on one device. It holds one plan, the latest.

    `table` is a Table or its path; by default the one built in for the device. `strict` raises NoRouteError
    where the table would not decide a step. With `batch_invariant`, a sequence's bits do not depend on its
    batch mates. `mode` ("graph" or "cold") makes a table that was timed otherwise a miss. `promises` are
    words of paged.PROMISES, and let routes run to the Python kernels that assume them.
    """

    def run(
        self,
        q: Tensor,
        cache: Tensor,
        *,
        sm_scale: float,
        q_rope: Tensor | None = None,
        cache_scale: Tensor | None = None,
        v_cache: Tensor | None = None,
        v_scale: Tensor | None = None,
        out: Tensor | None = None,
        sinks: Tensor | None = None,
        indices: Tensor | None = None,
        index_lens: Tensor | None = None,
        cache2: Tensor | None = None,
        cache2_scale: Tensor | None = None,
        indices2: Tensor | None = None,
        index_lens2: Tensor | None = None,
        q_scale: Tensor | None = None,
        blocks: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Returns the output [tokens, heads, v_dim] and the fp32 log-sum-exp [tokens, heads].

        `q` is [tokens, heads, qk_dim], or its first v_dim columns with the rest in `q_rope`. `cache` is
        [pages, page_size, row], with or without a KV head of 1 before the row. `cache_scale` is one fp32 for
        fp8, and [pages, page_size, qk_dim / 32] bytes for mxfp4.

        For GQA, `cache` is K and `v_cache` is V, both [pages, page_size, kv_heads, row], and `v_scale` is V's
        scale. The scales of int4_fp8 are fp32 [pages, page_size, kv_heads]. Any tensor may be a strided view.

        `sinks` is fp32 [heads]. A sparse geometry reads the slots in int32 `indices` [tokens, width], up to
        `index_lens` [tokens] if given, and skips -1. With `compress` it also reads `cache2` in that way. A
        packed cache is bytes, with a row of 656 (fp8_dsv32) or 584 (fp8_dsv4).

        An fp8 `q` needs `q_scale`, one fp32, and gives bf16. With `head_scales`, both scales of the cache are
        [kv_heads]. With `index_block`, `blocks` is int32 [tokens, index_lists, width].
        """
        optional = (  # in the order of a Layer
            cache_scale,
            v_cache,
            v_scale,
            q_rope,
            sinks,
            q_scale,
            blocks,
            indices,
            index_lens,
            cache2,
            cache2_scale,
            indices2,
            index_lens2,
        )
        if not torch.compiler.is_compiling():
            layer, planner = Layer._make((sm_scale, q, cache, *optional)), self._planner
            with planner.lock:
                bounds, batch = self._latest_plan()
                return planner.run(bounds, batch, layer, out)
        bounds, batch = self._latest_plan()
        v_dim = self.geometry.v_dim
        result, lse = _run_op(q, v_dim, self._key, self._order, bounds, *batch, sm_scale, cache, optional)
        return (result if out is None else out.copy_(result)), lse


@torch.library.custom_op("mla_tune::run", mutates_args=())
def _run_op(
    q: Tensor,
    v_dim: int,
    key: int,
    order: Tensor,
    bounds: Tensor,
    page_ids: Tensor,
    kv_lens: Tensor | None,
    kv_indptr: Tensor | None,
    qo_indptr: Tensor | None,
    global_lens: Tensor | None,
    sm_scale: float,
    cache: Tensor,
    optional: Sequence[Tensor | None],
) -> tuple[Tensor, Tensor]:
    planner = instances[key]._planner
    batch = Batch(page_ids, kv_lens, kv_indptr, qo_indptr, global_lens)
    layer = Layer(sm_scale, q, cache, *optional)
    with planner.lock:
        output, lse = planner.run(bounds, batch, layer)
    return output.contiguous(), lse.contiguous()  # A Python kernel's may be views.


@_run_op.register_fake
def _run_shapes(q: Tensor, v_dim: int, *_others: object) -> tuple[Tensor, Tensor]:
    dtype = torch.float16 if q.dtype == torch.float16 else torch.bfloat16
    return q.new_empty((*q.shape[:2], v_dim), dtype=dtype), q.new_empty(q.shape[:2], dtype=torch.float32)
