"""Stand-ins for the packages that need a GPU. Each takes the real arguments and layouts, and attends.

Like the real ones, they work from what their plan was told.
"""

import itertools
import math
from types import SimpleNamespace

import torch

from reference import Paged, attend_gqa


def attention(q, keys, values, table, kv_lens, sm_scale, causal, window_left=-1, soft_cap=0.0):
    """The output in bf16, and the log-sum-exp [tokens, heads], which is +inf where nothing is seen."""
    assert (table.dtype, kv_lens.dtype) == (torch.int32, torch.int32)
    assert (q.dim(), keys.dim(), values.dim()) == (3, 4, 4)
    q_len = len(q) // len(kv_lens)
    assert causal or q_len == 1
    data = Paged(keys, table[:, : int(kv_lens.max()) // keys.shape[1] + 1], kv_lens)
    out, lse = attend_gqa(q, data, values, [q_len] * len(kv_lens), sm_scale, window_left + 1, soft_cap)
    return out.bfloat16(), lse.float().nan_to_num(nan=math.nan, neginf=math.inf)


def table_of(offsets, pages):
    assert (offsets.dtype, pages.dtype) == (torch.int32, torch.int32)
    rows = [pages[start:end] for start, end in itertools.pairwise(offsets.tolist())]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)


def assert_uniform(query_offsets, q_len):
    assert query_offsets.dtype == torch.int32
    assert query_offsets.tolist() == [index * q_len for index in range(len(query_offsets))]


def aiter(fp8_dtype):
    # The real sizes differ too, so that tensors which change places show.
    sizes = (
        (2, torch.uint64),
        (305, torch.int32),
        ((400, 8), torch.int32),
        (6, torch.int32),
        ((5, 2), torch.int32),
        (99, torch.int32),
    )
    planned = {}

    def assert_in_order(*schedule):
        assert [(tensor.shape, tensor.dtype) for tensor in schedule] == [
            (torch.empty(size).shape, dtype) for size, dtype in sizes
        ]

    def get_mla_decode_fwd_max_splits(num_head_qo, max_seqlen_qo, q_dtype, kv_dtype):
        assert q_dtype == kv_dtype in (torch.bfloat16, fp8_dtype)
        return 304

    def get_mla_metadata_info_v1(
        batch_size, max_seqlen_qo, num_head_qo, q_dtype, kv_dtype, is_sparse, *, max_split_per_batch=-1
    ):
        assert (num_head_qo % 8, is_sparse) == (0, False)
        assert max_split_per_batch != 0
        return sizes

    def get_mla_metadata_v1(
        seqlens_qo_indptr,
        seqlens_kv_indptr,
        kv_last_page_lens,
        num_heads_per_head_k,
        num_heads_k,
        is_causal,
        work_metadata_ptrs,
        work_info_set,
        work_indptr,
        reduce_indptr,
        reduce_final_map,
        reduce_partial_map,
        page_size=1,
        kv_granularity=16,
        max_seqlen_qo=-1,
        uni_seqlen_qo=-1,
        *,
        max_split_per_batch=-1,
        dtype_q=None,
        dtype_kv=None,
    ):
        assert_in_order(
            work_metadata_ptrs,
            work_indptr,
            work_info_set,
            reduce_indptr,
            reduce_final_map,
            reduce_partial_map,
        )
        assert_uniform(seqlens_qo_indptr, uni_seqlen_qo)
        assert (num_heads_k, page_size, max_seqlen_qo) == (1, 1, uni_seqlen_qo)
        assert kv_granularity == (32 if (num_heads_per_head_k, dtype_q) == (64, fp8_dtype) else 16)
        assert (seqlens_kv_indptr.diff() >= max_seqlen_qo).all()
        planned[work_info_set] = (
            seqlens_kv_indptr.clone(),
            is_causal,
            (num_heads_per_head_k, dtype_q, dtype_kv),
        )

    def mla_decode_fwd(
        q,
        kv_buffer,
        o,
        qo_indptr,
        kv_indptr,
        kv_indices,
        kv_last_page_lens,
        max_seqlen_q,
        *,
        sm_scale=None,
        num_kv_splits=None,
        work_meta_data=None,
        work_indptr=None,
        work_info_set=None,
        reduce_indptr=None,
        reduce_final_map=None,
        reduce_partial_map=None,
        q_scale=None,
        kv_scale=None,
    ):
        assert_in_order(
            work_meta_data, work_indptr, work_info_set, reduce_indptr, reduce_final_map, reduce_partial_map
        )
        assert_uniform(qo_indptr, max_seqlen_q)
        offsets, causal, types = planned[work_info_set]
        assert torch.equal(offsets, kv_indptr)
        assert types == (q.shape[1], q.dtype, kv_buffer.dtype)
        assert (kv_buffer.shape[1:], num_kv_splits) == ((1, 1, 576), 304)
        assert kv_last_page_lens.tolist() == [1] * (len(offsets) - 1)
        assert all(tensor.is_contiguous() for tensor in (q, kv_buffer, o, kv_indices))
        keys = kv_buffer.double()
        if q.dtype == fp8_dtype:
            assert all(scale.dtype == torch.float32 for scale in (q_scale, kv_scale))
            q, keys = q.double() * q_scale, keys * kv_scale
        o.copy_(
            attention(
                q, keys, keys[..., :512], table_of(offsets, kv_indices), offsets.diff(), sm_scale, causal
            )[0]
        )

    return SimpleNamespace(
        __name__="aiter",
        get_mla_decode_fwd_max_splits=get_mla_decode_fwd_max_splits,
        get_mla_metadata_info_v1=get_mla_metadata_info_v1,
        get_mla_metadata_v1=get_mla_metadata_v1,
        mla=SimpleNamespace(mla_decode_fwd=mla_decode_fwd),
    )


def flash_attn_interface():
    def settings(*numbers):
        return torch.tensor([hash(numbers)])

    def get_scheduler_metadata(
        batch_size,
        max_seqlen_q,
        max_seqlen_k,
        num_heads_q,
        num_heads_kv,
        headdim,
        cache_seqlens,
        qkv_dtype=torch.bfloat16,
        headdim_v=None,
        cu_seqlens_q=None,
        *,
        page_size=None,
        causal=False,
        window_size=(-1, -1),
        has_softcap=False,
        num_splits=0,
    ):
        assert len(cache_seqlens) == len(cu_seqlens_q) - 1 == batch_size
        sizes = (max_seqlen_q, max_seqlen_k, num_heads_q, page_size, num_heads_kv, headdim, headdim_v)
        return settings(*sizes, qkv_dtype, causal, window_size, has_softcap, num_splits)

    def flash_attn_with_kvcache(
        q,
        k_cache,
        v_cache,
        *,
        qv=None,
        cache_seqlens=None,
        page_table=None,
        cu_seqlens_q=None,
        max_seqlen_q=None,
        k_descale=None,
        v_descale=None,
        softmax_scale=None,
        causal=False,
        window_size=(-1, -1),
        softcap=0.0,
        scheduler_metadata=None,
        num_splits=0,
        return_softmax_lse=False,
    ):
        assert_uniform(cu_seqlens_q, max_seqlen_q)
        assert q.dtype == k_cache.dtype == v_cache.dtype
        sizes = (
            max_seqlen_q,
            page_table.shape[1] * k_cache.shape[1],
            q.shape[1],
            *k_cache.shape[1:],
            v_cache.shape[3],
        )
        assert scheduler_metadata == settings(*sizes, q.dtype, causal, window_size, softcap > 0, num_splits)
        keys, values = k_cache.double(), v_cache.double()
        if q.dtype == torch.float8_e4m3fn:
            assert k_descale.shape == v_descale.shape == (len(cache_seqlens), keys.shape[2])
            keys, values = keys * k_descale[0, :, None], values * v_descale[0, :, None]
        if qv is not None:
            q, keys = torch.cat([qv, q], -1), torch.cat([values, keys], -1)
        out, lse = attention(
            q, keys, values, page_table, cache_seqlens, softmax_scale, causal, window_size[0], softcap
        )
        return (out, lse.T, None, None) if return_softmax_lse else out

    return SimpleNamespace(
        __name__="flash_attn_interface",
        get_scheduler_metadata=get_scheduler_metadata,
        flash_attn_with_kvcache=flash_attn_with_kvcache,
    )


def flash_mla(schedules_in_first_call):
    def get_mla_metadata(cache_seqlens, num_q_tokens_per_head_k, num_heads_k):
        if schedules_in_first_call:
            return SimpleNamespace(tile_scheduler_metadata=None, num_splits=None), None
        return cache_seqlens.clone(), torch.tensor(num_q_tokens_per_head_k * num_heads_k)

    def flash_mla_with_kvcache(
        q,
        k_cache,
        block_table,
        cache_seqlens,
        head_dim_v,
        tile_scheduler_metadata,
        num_splits,
        softmax_scale=None,
        causal=False,
    ):
        batch, q_len, heads, _ = q.shape
        assert (k_cache.shape[1:], k_cache.dtype) == ((64, 1, 576), q.dtype)
        lengths, rows = tile_scheduler_metadata, num_splits
        if schedules_in_first_call:
            assert num_splits is None
            schedule = tile_scheduler_metadata
            if schedule.num_splits is None:
                schedule.tile_scheduler_metadata, schedule.num_splits = (
                    cache_seqlens.clone(),
                    torch.tensor(q_len * heads),
                )
            lengths, rows = schedule.tile_scheduler_metadata, schedule.num_splits
        assert rows == q_len * heads
        out, lse = attention(
            q.flatten(0, 1), k_cache, k_cache[..., :head_dim_v], block_table, lengths, softmax_scale, causal
        )
        return out.unflatten(0, (batch, q_len)), lse.unflatten(0, (batch, q_len)).mT

    return SimpleNamespace(
        __name__="flash_mla", get_mla_metadata=get_mla_metadata, flash_mla_with_kvcache=flash_mla_with_kvcache
    )


class MlaWrapper:
    def __init__(
        self, workspace, use_cuda_graph, qo_indptr, kv_indptr, kv_indices, kv_len_arr, backend, fp8q_backend
    ):
        assert use_cuda_graph
        assert len(qo_indptr) == len(kv_indptr) == len(kv_len_arr) + 1
        self.most_pages = len(kv_indices)

    def plan(
        self,
        *,
        metadata,
        num_heads,
        head_dim_ckv,
        head_dim_kpe,
        page_size,
        causal,
        sm_scale,
        q_data_type,
        kv_data_type,
        lse_mode,
        scale_mode,
    ):
        assert (head_dim_ckv, head_dim_kpe) == (512, 64)
        assert int((-(-metadata[1] // page_size)).sum()) <= self.most_pages
        self.arguments = (*metadata, sm_scale, causal)
        self.contract = (
            num_heads,
            q_data_type,
            kv_data_type,
            lse_mode == "basee",
            scale_mode == "kv-per-tensor",
        )

    def run(
        self, *, query, kv_cache, return_lse=False, return_lse_base_on_e=False, ckv_scale=None, kpe_scale=None
    ):
        assert self.contract == (
            query.shape[1],
            query.dtype,
            kv_cache.dtype,
            return_lse_base_on_e,
            ckv_scale is not None,
        )
        assert ckv_scale == kpe_scale
        keys = kv_cache[:, :, None].double() * (ckv_scale or 1)
        keys = keys.bfloat16() if query.dtype == torch.bfloat16 else keys
        out, lse = attention(query, keys, keys[..., :512], *self.arguments)
        return (out, lse) if return_lse else out


class PrefillWrapper:
    def __init__(
        self, workspace, kv_layout, use_cuda_graph, qo_indptr, kv_indptr, kv_indices, last_page_len, backend
    ):
        assert (kv_layout, use_cuda_graph, backend) == ("NHD", True, "fa2")
        assert len(qo_indptr) == len(kv_indptr) == len(last_page_len) + 1

    def plan(
        self,
        qo_indptr,
        indptr,
        indices,
        last_page_len,
        num_qo_heads,
        num_kv_heads,
        head_dim,
        page_size,
        *,
        window_left,
        logits_soft_cap,
        q_data_type,
        kv_data_type,
        sm_scale,
        non_blocking,
        causal=False,
        uniform_q_len=1,
    ):
        assert_uniform(qo_indptr, uniform_q_len)
        self.lists = (table_of(indptr, indices), (indptr.diff() - 1).clamp(min=0) * page_size + last_page_len)
        self.sm_scale, self.mask = sm_scale, (causal, window_left, logits_soft_cap)
        self.contract = (num_qo_heads, page_size, num_kv_heads, head_dim, q_data_type, kv_data_type)

    def run(self, q, paged_kv_cache, *, q_scale, k_scale, v_scale, return_lse):
        keys, values = paged_kv_cache
        assert self.contract == (q.shape[1], *keys.shape[1:], q.dtype, values.dtype)
        out, lse = attention(q, keys, values, *self.lists, self.sm_scale * q_scale * k_scale, *self.mask)
        return (out * v_scale, lse / math.log(2)) if return_lse else out * v_scale


class DecodeWrapper(PrefillWrapper):
    def __init__(self, workspace, kv_layout, use_cuda_graph, use_tensor_cores, kv_indptr, *buffers, backend):
        self.qo_indptr = torch.arange(len(kv_indptr), dtype=torch.int32)
        super().__init__(workspace, kv_layout, use_cuda_graph, self.qo_indptr, kv_indptr, *buffers, backend)

    def plan(self, *arguments, **options):
        super().plan(self.qo_indptr, *arguments, **options)


def xqa_batch_decode_with_kv_cache(
    query,
    kv_cache,
    workspace_buffer,
    block_tables,
    seq_lens,
    max_seq_len,
    bmm1_scale,
    bmm2_scale,
    window_left,
    q_len_per_req,
    mask,
    sinks,
):
    assert not workspace_buffer.any()
    if q_len_per_req > 1:
        assert (mask.shape, mask.dtype) == ((len(seq_lens), q_len_per_req, 2), torch.uint16)
        bits = (mask.int()[..., :1] >> torch.arange(q_len_per_req)) & 1
        assert (bits == torch.ones(q_len_per_req, q_len_per_req).tril()).all()
    out, lse = attention(query, *kv_cache, block_tables, seq_lens, bmm1_scale, True, window_left)
    out *= bmm2_scale if sinks is None else bmm2_scale * (lse - sinks).sigmoid()[..., None]
    return out.unflatten(0, (len(seq_lens), -1)) if q_len_per_req > 1 else out


def flashinfer():
    metadata = SimpleNamespace(
        csr=lambda qo_indptr, kv_indptr, kv_indices, kv_len_arr: (
            table_of(kv_indptr, kv_indices),
            kv_len_arr.clone(),
        ),
        dense=lambda cum_seq_lens_q, block_tables, seq_lens: (block_tables.clone(), seq_lens.clone()),
    )
    return SimpleNamespace(
        __name__="flashinfer",
        mla=SimpleNamespace(MLAPlanMetadata=metadata, BatchMLAPagedAttentionWrapper=MlaWrapper),
        decode=SimpleNamespace(xqa_batch_decode_with_kv_cache=xqa_batch_decode_with_kv_cache),
        BatchDecodeWithPagedKVCacheWrapper=DecodeWrapper,
        BatchPrefillWithPagedKVCacheWrapper=PrefillWrapper,
    )
