"""Masks, scales, block lists, ranks and the indexer, against plain PyTorch."""

import pytest
import torch

from mla_tune import Attention, Geometry, Indexer, InvalidArgumentError, merge_ranks, pack_into
from reference import ints, moved, normal

FP8 = torch.float8_e4m3fn
HEADS, KV_HEADS, DIM, PAGE, SCALE = 6, 2, 64, 4, 0.125


def gqa(**fields):
    return Geometry.gqa(heads=HEADS, kv_heads=KV_HEADS, head_dim=DIM, page_size=PAGE, **fields)


def one_sequence(device, geometry, q, keys, values, global_len=None, freed=0, **operands):
    """Its pages lie in reverse, and the first `freed` are gone."""
    pages = max(-(-len(keys) // PAGE), 1)
    caches = [torch.zeros(pages * PAGE, KV_HEADS, DIM).to(side.dtype) for side in (keys, values)]
    for cache, side in zip(caches, (keys, values), strict=True):
        cache[: len(side)] = side
    k, v = (
        cache.view(torch.uint8).view(pages, PAGE, KV_HEADS, -1).flip(0).view(cache.dtype) for cache in caches
    )
    table = torch.arange(pages, dtype=torch.int32).flip(0)[None]
    table[0, :freed] = -1
    attention = Attention(geometry, device=device, max_batch=1, kv_capacity=pages * PAGE, max_q_len=len(q))
    global_lens = None if global_len is None else ints(device, [global_len])
    attention.plan(
        kv_lens=ints(device, [len(keys)]), block_table=table.to(device), q_len=len(q), global_lens=global_lens
    )
    q, k, v, operands = moved(device, (q, k, v, operands))
    return moved("cpu", attention.run(q, k, v_cache=v, sm_scale=SCALE, **operands))


def assert_attends(results, q, keys, values, seen, sinks=None):
    """`seen` is [tokens, 1 or heads, length]."""
    keys, values = (side.double().repeat_interleave(HEADS // KV_HEADS, dim=1) for side in (keys, values))
    scores = (torch.einsum("qhd,thd->qht", q.double(), keys) * SCALE).masked_fill(~seen, -torch.inf)
    out, lse = torch.einsum("qht,thd->qhd", scores.softmax(-1), values), scores.logsumexp(-1)
    if sinks is not None:
        out *= (lse - sinks).sigmoid()[..., None]
    assert results[0].dtype == torch.bfloat16
    assert ((results[0] - out).norm(dim=-1) / out.norm(dim=-1)).max() < 0.01
    torch.testing.assert_close(results[1].double(), lse, atol=0.005, rtol=0)


def inputs(q_len, length):
    q, keys, values = (normal("cpu", *shape, DIM) for shape in ((q_len, HEADS), *[(length, KV_HEADS)] * 2))
    return q, keys, values, torch.arange(length - q_len, length)[:, None, None], torch.arange(length)


def test_a_chunk_needs_no_page_before_its_border(device):
    q, keys, values, own, position = inputs(3, 66)
    results = one_sequence(device, gqa(chunk=32), q, keys, values, freed=8)
    assert_attends(results, q, keys, values, (position <= own) & (position // 32 == own // 32))
    with pytest.raises(InvalidArgumentError, match="page ids in use"):
        one_sequence("cpu", gqa(chunk=32), q, keys, values, freed=9)


def test_sixteen_new_tokens_that_see_each_other(device):
    q, keys, values, _, position = inputs(16, 50)
    assert_attends(one_sequence(device, gqa(causal=False), q, keys, values), q, keys, values, position >= 0)


def test_an_fp8_q_with_scales_for_each_kv_head(device):
    *rounded, own, position = inputs(2, 50)
    q, keys, values = (tensor.to(FP8) for tensor in rounded)
    scales = {
        "q_scale": torch.tensor(0.5),
        "cache_scale": torch.tensor([1.0, 3.0]),
        "v_scale": torch.tensor([7.0, 0.1]),
    }
    geometry = gqa(kv_format="fp8", q_dtype="fp8", head_scales=True)
    real = [
        side.float() * scale.reshape(-1, 1)
        for side, scale in zip((q, keys, values), scales.values(), strict=True)
    ]
    assert_attends(one_sequence(device, geometry, q, keys, values, **scales), *real, position <= own)
    for name, wrong in (("q_scale", None), ("v_scale", torch.ones(1))):
        with pytest.raises(InvalidArgumentError, match=name):
            one_sequence(device, geometry, q, keys, values, **scales | {name: wrong})


def test_lists_of_blocks_in_any_layout(device):
    q, keys, values, own, position = inputs(2, 41)
    blocks = ints("cpu", [[[5, -1, 0], [2, 4, 99]], [[1, 5, -1], [-1, -1, 5]]]).transpose(0, 1)
    listed = (blocks[..., None] == position // 8).any(2).repeat_interleave(HEADS // KV_HEADS, dim=1)
    geometry = gqa(index_block=8, topk=24, index_lists=2)
    assert_attends(
        one_sequence(device, geometry, q, keys, values, blocks=blocks),
        q,
        keys,
        values,
        listed & (position <= own),
    )
    for wrong, given in ((geometry, None), (gqa(), blocks)):
        with pytest.raises(InvalidArgumentError, match="give blocks"):
            one_sequence(device, wrong, q, keys, values, blocks=given)


@pytest.mark.parametrize(("length", "interleave"), [(45, 1), (45, 4), (5, 4)])
def test_merged_ranks_give_the_whole_sequences_result(device, length, interleave):
    q, keys, values, own, position = inputs(4, length)
    parts = []
    for rank in range(3):
        held = position // interleave % 3 == rank
        geometry = gqa(cp_size=3, cp_rank=rank, cp_interleave=interleave)
        parts.append(one_sequence(device, geometry, q, keys[held], values[held], global_len=length))
    outs, lses = (torch.stack(each) for each in zip(*parts, strict=True))
    sinks = torch.linspace(-2, 4, HEADS)
    outs[lses == -torch.inf] = torch.nan
    for merge in (merge_ranks, torch.compile(merge_ranks, fullgraph=True, backend="aot_eager")):
        merged = moved("cpu", merge(*moved(device, (outs, lses, sinks))))
        assert_attends(merged, q, keys, values, position <= own, sinks)
    with pytest.raises(InvalidArgumentError, match="this rank's share"):
        one_sequence("cpu", geometry, q, keys, values, global_len=length)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"cp_size": 2, "sinks": True}, "once for each rank"),
        ({"cp_rank": 1}, "raise cp_size"),
        ({"causal": False, "window": 8}, "window does not apply"),
        ({"head_scales": True}, "a cache in fp8"),
        ({"index_block": 8, "topk": 12}, "a multiple of index_block"),
        ({"topk": 16}, "give topk with index_block"),
    ],
)
def test_fields_that_do_not_go_together_are_refused(fields, words):
    with pytest.raises(InvalidArgumentError, match=words):
        Attention(gqa(**fields), device="cpu", max_batch=1, kv_capacity=8)


@pytest.mark.parametrize("round_scales", [True, False])
def test_an_indexers_keys_are_stored_by_the_engines_formula(device, round_scales):
    keys = normal("cpu", 8, 128) * torch.logspace(-7, 2, 8)[:, None].bfloat16()
    cache = torch.zeros(2, PAGE, 132, dtype=torch.uint8, device=device)
    pack_into(keys.to(device), cache, "fp8_indexer", round_scales=round_scales)
    scales = keys.float().abs().amax(-1, keepdim=True).clamp(min=1e-4) / 448
    scales = scales.log2().ceil().exp2() if round_scales else scales
    planes = [(keys / scales).clamp(-448, 448).to(FP8), scales]
    assert torch.equal(
        cache.cpu().flatten(1), torch.cat([plane.view(torch.uint8).view(2, -1) for plane in planes], dim=1)
    )


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("compress", [0, 4])
def test_the_indexer_gives_the_best_positions_or_their_slots(device, compress, compiled):
    lengths, topk, unit = [163, 6], 12, compress or 1
    width = -(-(max(lengths) // unit) // PAGE)
    table = torch.randperm(2 * width, dtype=torch.int32).view(2, width)
    cache = torch.zeros(2 * width, PAGE, 132, dtype=torch.uint8)
    pack_into(normal("cpu", 2 * width * PAGE, 128), cache, "fp8_indexer")
    codes, scales = cache.flatten(1).split(128 * PAGE, dim=1)
    keys = codes.view(FP8).double().view(-1, 128) * scales.view(torch.float32).reshape(-1, 1)
    q, weights = normal("cpu", 5, 8, 128).to(FP8), torch.randn(5, 8)
    geometry = Geometry.indexer(heads=8, topk=topk, page_size=PAGE, compress=compress)
    indexer = Indexer(geometry, device=device, max_batch=2, kv_capacity=200, max_q_len=3)

    def step(kv_lens, table, qo_indptr, *operands):
        indexer.plan(kv_lens=kv_lens, block_table=table, qo_indptr=qo_indptr, q_len=3)
        return indexer.run(*operands), indexer.run(*operands, slots=True)

    run = torch.compile(step, fullgraph=True, backend="aot_eager") if compiled else step
    positions, slots = run(
        ints(device, lengths), table.to(device), ints(device, [0, 3, 4]), *moved(device, (q, cache, weights))
    )
    for token, (sequence, tokens) in enumerate([(0, 161), (0, 162), (0, 163), (1, 6), (1, 0)]):
        seen = torch.arange(tokens // unit)
        where = table[sequence, seen // PAGE] * PAGE + seen % PAGE
        logits = weights[token].double() @ (q[token].double() @ keys[where].T).relu()
        best = logits.topk(min(topk, len(seen))).indices
        padding = [-1] * (topk - len(best))
        assert sorted(positions[token].tolist()) == sorted(best.tolist() + padding)
        assert sorted(slots[token].tolist()) == sorted(where[best].tolist() + padding)


def test_an_indexer_and_an_attention_take_only_their_own_geometries():
    for kind, geometry in ((Indexer, gqa()), (Attention, Geometry.indexer(heads=8, topk=4))):
        with pytest.raises(InvalidArgumentError, match="needs an Indexer"):
            kind(geometry, device="cpu", max_batch=1, kv_capacity=8)
