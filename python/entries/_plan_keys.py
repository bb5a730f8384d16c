"""For the ready-made entries, whose plans hold the lengths."""

import torch
from task import input_t

latest_offsets: dict[object, tuple[int, ...]] = {}


def plan_key(data: input_t) -> object:
    """The shape and, unless it implies them, the lengths."""
    q, kv_data, _, kv_indptr, config = data
    total = len(kv_data["bf16"])
    shape = (*config.values(), total)
    if total == config["batch_size"] * config["kv_seq_len"]:
        return shape
    # A capture cannot read them. It follows a call with the same ones.
    if not (q.is_cuda and torch.cuda.is_current_stream_capturing()):
        latest_offsets[shape] = tuple(kv_indptr.tolist())
    return shape, latest_offsets[shape]
