"""The types that a contest entry imports."""

from typing import Any, TypedDict

from torch import Tensor

# q, kv_data, qo_indptr, kv_indptr, config
input_t = tuple[Tensor, dict[str, Any], Tensor, Tensor, dict[str, Any]]
output_t = Tensor


class TestSpec(TypedDict):
    """A shape of task.yml."""

    batchsize: int
    qseqlen: int
    kvseqlen: int
    seed: int
