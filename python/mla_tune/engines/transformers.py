"""Decoding for Hugging Face Transformers, through its attention interface.

Its caches are [batch, kv_heads, length, dim], and grow at every step. They are read in place as pages of one
token, so the geometry stays the same, and a mask becomes a list of the tokens that it shows.
"""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, PreTrainedModel

from mla_tune import _abi, _layouts, _streams
from mla_tune._batch import Batch
from mla_tune._layer import Layer
from mla_tune.engines import _latent_cache, decline_if, logger
from mla_tune.engines._latent_cache import Deferred
from mla_tune.engines.hook import Hook, dtype_name
from mla_tune.errors import UnsupportedError
from mla_tune.routes import Geometry, Step, TableSource

# Tensors that models hand to every attention function, and that neither stock function reads.
_UNUSED = {"position_ids", "cache_position"}


class _Attachment:
    """Marks the modules of an attached model, as their `_mla_tune`."""

    def __init__(self, hook: Hook) -> None:
        def note_compiled() -> bool:
            hook.note_passed("the model runs under torch.compile")
            return True

        # It then runs while tracing, and breaks no graph.
        torch.compiler.assume_constant_result(note_compiled)  # type: ignore[no-untyped-call]
        self.hook, self.note_compiled = hook, note_compiled

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """A copy of the model is not attached."""
        return type(None), ()


def attach(model: PreTrainedModel, table: TableSource = None) -> Hook:
    """Gives the model's decode steps to libmla. All else stays with its "sdpa" or "eager" attention.

    `table` defaults to MLA_TABLE, and then to the one built in for the device. To undo it, call
    `model.set_attn_implementation`.
    """
    stock = model.config._attn_implementation
    if stock not in ("sdpa", "eager"):
        raise UnsupportedError(f"the model uses {stock}; load it with attn_implementation='sdpa' or 'eager'")
    if not model._can_set_attn_implementation():
        raise UnsupportedError(f"{type(model).__name__} does not use the attention interface")
    hook = Hook(os.environ.get("MLA_TABLE") or None if table is None else table)
    _intercept_stock_attention()
    attachment = _Attachment(hook)
    for module in model.modules():
        module._mla_tune = attachment
    mla_layers = {
        (module.__class__, _latent_cache.why_expanded(module))
        for module in model.modules()
        if _latent_cache.is_mla(module)
    }
    for kind, reason in mla_layers:
        if reason is None:
            _latent_cache.defer_expansion(kind)
            continue
        logger.warning(
            "mla-tune cannot run MLA on the latent cache, and takes it as GQA where it can: %s", reason
        )
    return hook


@functools.cache
def _intercept_stock_attention() -> None:
    """Models build their masks by the name of their attention, so the hook cannot have a name of its own."""
    AttentionInterface.register("sdpa", functools.partial(_dispatch, AttentionInterface()["sdpa"]))
    stock_get, stock_set = AttentionInterface.get_interface, PreTrainedModel.set_attn_implementation

    # "eager" is not registered: each model passes its own function as the default.
    def get_interface(self: Any, attn_implementation: str, default: Callable[..., Any]) -> Any:
        return stock_get(self, attn_implementation, functools.partial(_dispatch, default))

    @functools.wraps(stock_set)
    def set_attn_implementation(self: Any, *arguments: Any, **options: Any) -> None:
        stock_set(self, *arguments, **options)
        for module in self.modules():
            vars(module).pop("_mla_tune", None)

    AttentionInterface.get_interface = get_interface
    PreTrainedModel.set_attn_implementation = set_attn_implementation


def _dispatch(stock: Callable[..., Any], /, module: Any, *tensors: Any, **options: Any) -> Any:
    attachment = getattr(module, "_mla_tune", None)
    if attachment is None or (torch.compiler.is_compiling() and attachment.note_compiled()):
        return stock(module, *tensors, **options)
    return attachment.hook.serve(
        lambda: (_decode(attachment.hook, stock, module, *tensors, **options), None),
        lambda: stock(module, *_expanded(*tensors), **options),
    )


def _expanded(*tensors: Any) -> tuple[Any, ...]:
    deferred = len(tensors) > 2 and isinstance(tensors[1], Deferred)
    return (tensors[0], *tensors[1].expand(), *tensors[3:]) if deferred else tensors


def _decode(
    hook: Hook,
    stock: Callable[..., Any],
    module: Any,
    query: Tensor,
    key: Tensor | Deferred,
    value: Any,
    attention_mask: Tensor | None = None,
    *more: Any,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    block_indices: Tensor | None = None,
    **options: Any,
) -> Tensor:
    size, heads, q_len, dim = query.shape
    _, kv_heads, length, v_dim = value.shape
    decline_if(
        q_len > _abi.MLA_MAX_Q_LEN or q_len >= length or (q_len > 1 and attention_mask is None), "prefill"
    )
    decline_if(more, "the model passes its options by position")
    _check_options(module, options)
    decline_if(
        softcap and not _applies_soft_cap(stock), "a soft cap that the model's own attention leaves out"
    )
    decline_if(
        s_aux is not None and not _applies_sinks(stock, module, s_aux),
        "sinks that the model's own attention leaves out",
    )
    decline_if(s_aux is not None and s_aux.requires_grad and torch.is_grad_enabled(), "gradients are wanted")
    to_value = None
    if isinstance(key, Deferred):
        query, key, to_value = _latent_cache.absorb(module, query, key)
        value, kv_heads, v_dim = key, 1, to_value.shape[-1]
    decline_if(query.requires_grad or key.requires_grad or value.requires_grad, "gradients are wanted")
    decline_if(key.dtype != query.dtype or value.dtype != query.dtype, "Q, K and V differ in dtype")
    decline_if(len(key) != size or len(value) != size, "K and V are not one for each sequence")
    dtype = dtype_name(query.dtype)
    # The stock functions know a window only by the mask. One query's mask is not checked against it, so the
    # window stays in the geometry, by which routes are found, only where it can hide nothing.
    window = sliding_window if sliding_window and (q_len > 1 or length <= sliding_window) else 0
    geometry = Geometry(
        op="gqa" if to_value is None else "mla",
        heads=heads,
        kv_heads=kv_heads,
        qk_dim=query.shape[-1],
        v_dim=v_dim,
        kv_format=dtype,
        page_size=1,
        window=window,
        soft_cap=softcap or 0,
        sinks=s_aux is not None,
        **_block_fields(module, block_indices),
    )
    keys, values, pitch = _as_pages(key, value)
    q = query.transpose(1, 2).flatten(0, 1).contiguous()
    cache = _layouts.Cache(keys, v_cache=values if to_value is None else None)
    sinks = None if s_aux is None else s_aux.float()
    blocks = None
    if block_indices is not None:
        _check_mask_is_of_blocks(attention_mask, block_indices, geometry.index_block)
        attention_mask, blocks = None, block_indices.transpose(1, 2).flatten(0, 1).int().contiguous()
    layer = Layer(dim**-0.5 if scaling is None else scaling, q, *cache, sinks=sinks, blocks=blocks)

    def describe_step() -> tuple[Step, Batch]:
        if attention_mask is None:
            columns = torch.arange(length, device=q.device)
            lengths = torch.full((size,), length, dtype=torch.int32, device=q.device)
        else:
            columns, lengths = _shown_tokens(attention_mask, (size, 1, q_len, length), geometry.window)
        table = columns + torch.arange(size, device=q.device)[:, None] * pitch
        # A graph's lengths change after it is captured.
        hint = 0 if _streams.is_capturing(q.device) else length
        return Step(size, q_len, length, hint), Batch(table, lengths)

    out, _ = hook.attend(
        geometry, module, layer, (attention_mask,), (size, q_len, length, pitch), describe_step
    )
    out = out.view(size, q_len, heads, v_dim)
    return out if to_value is None else torch.einsum("bqhl,hdl->bqhd", out, to_value)


def _block_fields(module: Any, blocks: Tensor | None) -> dict[str, Any]:
    """`blocks` is [batch, lists, q_len, width]."""
    if blocks is None:
        return {}
    tokens = module.indexer.block_size
    return {
        "index_block": tokens,
        "index_lists": blocks.shape[1],
        "topk": tokens * module.config.index_topk_blocks,
    }


def _check_mask_is_of_blocks(mask: Tensor | None, blocks: Tensor, block_tokens: int) -> None:
    """The stock functions know the lists only by a mask for each head, which may hide padding too."""
    decline_if(
        mask is None or _streams.is_capturing(mask.device), "a mask that cannot be checked inside a graph"
    )
    assert mask is not None
    _, heads, q_len, length = mask.shape
    columns = torch.arange(length, device=mask.device)
    listed = (blocks[..., None] == columns // block_tokens).any(dim=3) & (columns <= columns[-q_len:, None])
    shown = mask[:, :: heads // blocks.shape[1]] == 0
    decline_if(not torch.equal(shown, listed), "lists of blocks beside padding")


@functools.cache
def _applies_soft_cap(stock: Callable[..., Any]) -> bool:
    return "softcap" in inspect.signature(stock).parameters


def _applies_sinks(stock: Callable[..., Any], module: Any, sinks: Tensor) -> bool:
    return stock.__name__ == "eager_attention_forward" and sinks is getattr(module, "sinks", None)


def _check_options(module: Any, options: dict[str, Any]) -> None:
    causal = options.get("is_causal")
    decline_if(
        not (getattr(module, "is_causal", True) if causal is None else causal), "attention that is not causal"
    )
    decline_if(options.get("dropout"), "dropout")
    wanted = options.get(
        "output_attentions", getattr(getattr(module, "config", None), "output_attentions", False)
    )
    decline_if(wanted, "the attention weights are wanted")
    for name, option in options.items():
        plain = option is None or isinstance(option, bool | int | float | str)
        meaning = "ALiBi" if name == "alibi" else f"the model passes {name}"
        decline_if(not plain and name not in _UNUSED, meaning)


def _as_pages(key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, int]:
    """Views [pages, 1, kv_heads, dim], and how many pages there are from one sequence to the next."""
    size, kv_heads, length, _ = key.shape
    views, pitches = [], set()
    for side in (key, value):
        batch_stride, head_stride, token_stride, last_stride = side.stride()
        aligned = side.data_ptr() % 16 == 0 and head_stride % 8 == 0 and token_stride % 8 == 0
        decline_if(
            last_stride != 1 or not aligned or 0 in side.stride(), "a cache layout that we cannot read"
        )
        pitch, rest = divmod(batch_stride if size > 1 else 0, token_stride)
        pitches.add(pitch)
        decline_if(rest != 0 or len(pitches) > 1, "a cache layout that we cannot read")
        shape = ((size - 1) * pitch + length, 1, kv_heads, side.shape[3])
        views.append(side.as_strided(shape, (token_stride, token_stride, head_stride, 1)))
    return views[0], views[1], pitches.pop()


def _shown_tokens(mask: Tensor, shape: tuple[int, int, int, int], window: int) -> tuple[Tensor, Tensor]:
    """The columns that some query of each sequence sees, in order, and their count."""
    size, _, q_len, _ = shape
    fits = isinstance(mask, Tensor) and mask.shape[1:] == shape[1:] and len(mask) in (1, size)
    decline_if(not fits, "a mask that is not [batch, 1, q_len, length]")
    # Any boolean mask suits one query. The others are read back, once a step.
    must_read = q_len > 1 or mask.dtype != torch.bool
    decline_if(
        must_read and _streams.is_capturing(mask.device), "a mask that cannot be checked inside a graph"
    )
    shown = mask[:, 0].expand(size, -1, -1)
    if mask.dtype != torch.bool:
        hidden, shown = shown <= torch.finfo(mask.dtype).min, shown == 0
        decline_if(not (hidden | shown).all(), "a mask that adds a bias, like ALiBi")
    by_any = shown.any(dim=1)
    lengths = by_any.sum(dim=1, dtype=torch.int32)
    if q_len > 1:
        later = torch.arange(q_len - 1, -1, -1, device=mask.device)[:, None]
        distance = (lengths[:, None] - by_any.cumsum(dim=1))[:, None] - later
        causal = by_any[:, None] & (distance >= 0) & (distance < (window or shape[3]))
        decline_if(not torch.equal(shown, causal), "a mask that is not a causal tail")
    return by_any.to(torch.uint8).argsort(dim=1, descending=True, stable=True), lengths
