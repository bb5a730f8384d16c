"""Context parallelism: joining what the ranks computed on their shares of each sequence."""

import ctypes

import torch
from torch import Tensor

from mla_tune import _abi, _layouts, _streams
from mla_tune._layouts import check


def merge_ranks(outs: Tensor, lses: Tensor, sinks: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Returns the output and the log-sum-exp of whole sequences.

    `outs` is [ranks, tokens, heads, v_dim] and `lses` is fp32 [ranks, tokens, heads], as an all-gather leaves
    them. A layer's `sinks` are given here, and not to each rank.
    """
    merged: tuple[Tensor, Tensor] = (_merge_op if torch.compiler.is_compiling() else _merge)(
        outs, lses, sinks
    )
    return merged


def _new_results(outs: Tensor, lses: Tensor, *_others: object) -> tuple[Tensor, Tensor]:
    return outs.new_empty(outs.shape[1:]), lses.new_empty(lses.shape[1:])


def _merge(outs: Tensor, lses: Tensor, sinks: Tensor | None) -> tuple[Tensor, Tensor]:
    device = outs.device
    check("outs", outs, device, _layouts.HALF_DTYPES, ("ranks", "tokens", "heads", "v_dim"), strided=True)
    check("lses", lses, device, (torch.float32,), outs.shape[:3], strided=True)
    if sinks is not None:
        check("sinks", sinks, device, (torch.float32,), outs.shape[2:3])
    outs, lses = outs.contiguous(), lses.contiguous()
    out, lse = _new_results(outs, lses)
    args = _abi.filled(
        _abi.mla_merge_args, zip(("ranks", "tokens", "heads", "v_dim"), outs.shape, strict=True)
    )
    args.struct_size = ctypes.sizeof(args)
    args.backend, args.device_index = _layouts.backend_of(device), device.index or 0
    args.dtype = _layouts.HALF_DTYPES.index(outs.dtype)
    args.outs, args.lses, args.out, args.lse = (tensor.data_ptr() for tensor in (outs, lses, out, lse))
    args.sinks = None if sinks is None else sinks.data_ptr()
    _abi.mla_merge(args, _streams.stream_of(device))
    return out, lse


_merge_op = torch.library.custom_op("mla_tune::merge_ranks", _merge, mutates_args=())
_merge_op.register_fake(_new_results)
