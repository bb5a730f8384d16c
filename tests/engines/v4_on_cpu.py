"""What both engines' stand-ins for DeepSeek V4 share."""

import torch

FP8 = torch.float8_e4m3fn


def normalised(rows):
    return torch.nn.functional.rms_norm(rows, rows.shape[-1:])


def with_heads_added(hidden, out):
    return normalised(hidden + normalised(out.sum(1)[:, : hidden.shape[1]]))


def _rows(cache, lists, lengths, token):
    slots = lists[token, 0, : lengths[token]]
    pages, places = (part[slots >= 0] for part in (slots // cache.shape[1], slots % cache.shape[1]))
    values, scales = cache[pages].view(torch.uint8).flatten(1).split(576 * cache.shape[1], dim=1)
    values, scales = (
        part.unflatten(1, (cache.shape[1], -1))[range(len(pages)), places] for part in (values, scales)
    )
    latent = values[:, :448].view(FP8).float() * torch.exp2(scales[:, :7] - 127.0).repeat_interleave(64, 1)
    return torch.cat((latent, values[:, 448:].contiguous().view(torch.bfloat16)), dim=1)


def attend_listed(*, q, softmax_scale, attn_sink, out=None, **given):
    """As flash_mla_with_kvcache."""
    out = torch.empty_like(q) if out is None else out
    sources = [
        ("k_cache", "indices", "topk_length"),
        ("extra_k_cache", "extra_indices_in_kvcache", "extra_topk_length"),
    ]
    for token in range(len(q)):
        rows = torch.cat(
            [_rows(*map(given.get, names), token) for names in sources if given[names[0]] is not None]
        )
        scores = torch.cat((q[token, 0].float() @ rows.T * softmax_scale, attn_sink[:, None]), dim=1)
        out[token, 0] = scores.softmax(-1)[:, :-1].to(q.dtype).float() @ rows
    return out, None
