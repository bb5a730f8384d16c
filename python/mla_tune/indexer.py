"""The indexer, which chooses the entries that sparse MLA reads."""

import torch
from torch import Tensor

from mla_tune._batch import Batch
from mla_tune._planned import Planned, instances


class Indexer(Planned):
    """Chooses keys for a Geometry.indexer. It is made and planned as an Attention is."""

    _is_indexer = True

    def run(
        self, q: Tensor, cache: Tensor, weights: Tensor, *, slots: bool = False, out: Tensor | None = None
    ) -> Tensor:
        """Returns each token's `topk` keys as int32 [tokens, topk], in any order and padded with -1.

        They are positions in the sequence, or with `slots` what Attention.run takes as `indices`. `q` is fp8
        [tokens, heads, 128], `cache` is bytes [pages, page_size, 132], and `weights` is fp32 [tokens, heads].
        """
        name = "slots" if slots else "positions"
        if torch.compiler.is_compiling():
            bounds, batch = self._latest_plan()
            chosen: Tensor = _choose_op(
                q, self.geometry.topk, self._key, self._order, bounds, *batch[:4], cache, weights, name
            )
            return chosen if out is None else out.copy_(chosen)
        out = _new_choice(q, self.geometry.topk) if out is None else out
        with self._planner.lock:
            bounds, batch = self._latest_plan()
            self._planner.choose_keys(bounds, batch, q, cache, weights, {name: out})
        return out


def _new_choice(q: Tensor, topk: int, *_others: object) -> Tensor:
    return q.new_empty(q.shape[0], topk, dtype=torch.int32)


@torch.library.custom_op("mla_tune::choose_keys", mutates_args=())
def _choose_op(
    q: Tensor,
    topk: int,
    key: int,
    order: Tensor,
    bounds: Tensor,
    page_ids: Tensor,
    kv_lens: Tensor | None,
    kv_indptr: Tensor | None,
    qo_indptr: Tensor | None,
    cache: Tensor,
    weights: Tensor,
    name: str,
) -> Tensor:
    planner, out = instances[key]._planner, _new_choice(q, topk)
    with planner.lock:
        planner.choose_keys(
            bounds, Batch(page_ids, kv_lens, kv_indptr, qo_indptr), q, cache, weights, {name: out}
        )
    return out


_choose_op.register_fake(_new_choice)
