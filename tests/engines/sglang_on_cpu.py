"""Lets SGLang's ordinary wheel run without a GPU and without its compiled kernels.

Its Triton kernels run in Triton's interpreter, and its layers in plain PyTorch.
"""

import copy
import importlib.abc
import importlib.machinery
import multiprocessing
import os
import sys
import types
from unittest.mock import patch

import torch

import sglang_sparse_on_cpu


class _Absent(types.ModuleType):
    """Any name may be imported from it, and none may be called."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return _Absent(f"{self.__name__}.{name}")

    def __call__(self, *_, **__):
        raise NotImplementedError(f"{self.__name__} is compiled code")


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        absent = name.partition(".")[0] == "sgl_kernel"
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if absent else None

    def create_module(self, spec):
        return _Absent(spec.name)

    def exec_module(self, module):
        pass


def install():
    sys.meta_path.insert(0, _Finder())
    # Forked processes need not import SGLang again, which takes longer than a test.
    multiprocessing.set_start_method("fork", force=True)
    multiprocessing.set_start_method = lambda *_, **__: None
    from sglang.kernels.ops.kvcache import cache_move
    from sglang.kernels.ops.speculative import cache_locs, eagle, spec_tree
    from sglang.srt.layers.rotary_embedding import factory
    from sglang.srt.mem_cache import allocation, kv_cache_configurator
    from sglang.srt.models.deepseek_common import attention_backend_handler as handlers
    from sglang.srt.speculative import eagle_utils

    # With these flags they choose their Triton kernels.
    for module in (cache_move, cache_locs, eagle, spec_tree, allocation, eagle_utils):
        module._is_cpu, module._is_xpu = False, True
    factory.get_rope_cpu = lambda *arguments: factory.get_rope(*arguments[:8])  # The CPU's own needs YaRN.
    # That backend reads K from the cache, so its prefill must run on the latent too.
    handlers.AttentionBackendRegistry.register("torch_native", lambda *_: handlers.AttnForwardMethod.MLA)
    # It asks only to give the CPU an fp8 cache of another kind.
    kv_cache_configurator.current_platform = copy.copy(kv_cache_configurator.current_platform)
    kv_cache_configurator.current_platform.is_cpu = lambda: False
    if model := os.environ.get("SPARSE_MODEL"):
        getattr(sglang_sparse_on_cpu, f"serve_{model}")()
    if os.environ.get("WITHOUT_EXPERTS"):
        _leave_out_experts()
    if os.environ.get("SHARED_CONTEXT"):
        _let_ranks_share_a_context()
    if os.environ.get("WITH_FA3"):
        _stand_in_for_fa3()
    if os.environ.get("LINEAR_LAYERS"):
        _run_linear_layers_in_triton()


def _stand_in_for_fa3():
    """Only for its kernel. SGLang's backend still cuts the sequences into chunks."""
    from sglang.srt.layers.attention import attention_registry, flashattention_backend

    def choose_kernels(backend, _capability):
        backend._get_scheduler_metadata = backend._get_fa_runtime_policy = None
        backend._fa_kernels = {3: (None, _attend_paged)}

    for module in (attention_registry, flashattention_backend):
        module.get_device_capability = lambda *_: (9, 0)
    flashattention_backend.FlashAttentionBackend._init_flash_attention_functions = choose_kernels


def _attend_paged(*, q, k_cache, v_cache, page_table, cache_seqlens, cu_seqlens_q, softmax_scale, **_):
    outputs = []
    sequences = q.split(cu_seqlens_q.diff().tolist())
    for rows, pages, length in zip(sequences, page_table, cache_seqlens.tolist(), strict=True):
        k, v = (
            cache[pages].flatten(0, 1)[:length].repeat_interleave(q.shape[1] // cache.shape[2], 1).float()
            for cache in (k_cache, v_cache)
        )
        scores = torch.einsum("qhd,khd->hqk", rows.float(), k) * softmax_scale
        is_later = torch.arange(length) > torch.arange(length - len(rows), length)[:, None]
        weights = scores.masked_fill(is_later, -torch.inf).softmax(-1)
        outputs.append(torch.einsum("hqk,khd->qhd", weights.to(q.dtype).float(), v))
    return torch.cat(outputs).to(q.dtype)


def _run_linear_layers_in_triton():
    """These modules choose their kernels on import, and a CPU's own are compiled."""
    from sglang.kernels.ops.attention.fla import fused_recurrent
    from sglang.srt import utils
    from sglang.srt.models import qwen3_next  # noqa: F401 (What it shares with them must still see a CPU.)
    from triton import language
    from triton.runtime.interpreter import _interpreter as memory

    with patch.object(utils, "is_cpu", lambda: False):
        from sglang.srt.layers.attention import hybrid_linear_attn_backend as hybrid
        from sglang.srt.layers.attention.linear import gdn_backend
        from sglang.srt.models import qwen3_5  # noqa: F401
    fused_recurrent.exp = lambda x: language.exp(x)  # The interpreter does not replace an alias.
    gdn_backend.TritonGDNKernel.extend = _scan_prompts  # It cannot run the kernel for prefill.
    # It makes integers of masks that compare scalars, as the convolutions' do, and then refuses them.
    load, store = memory.load, memory.store
    memory.load = lambda pointers, mask, *more: load(pointers, mask.astype(bool), *more)
    memory.store = lambda pointers, values, mask: store(pointers, values, mask.astype(bool))
    # The kernels that keep the states of accepted drafts ask for an accelerator's tensors.
    as_on_xpu = patch.object(torch.Tensor, "is_xpu", True)
    hybrid.scatter_mamba_states_after_mtp_verify = as_on_xpu(hybrid.scatter_mamba_states_after_mtp_verify)


def _scan_prompts(_kernel, q, k, v, g, beta, *, ssm_states, cache_indices, query_start_loc, **_):
    """The gated delta rule, a token at a time. A state is heads by V's dim by K's."""
    q, k = (torch.nn.functional.normalize(each[0].float(), dim=-1)[..., None] for each in (q, k))
    outputs = []
    for token, slot in enumerate(cache_indices.repeat_interleave(query_start_loc.diff()).tolist()):
        state = ssm_states[slot].mul_(g[0, token, :, None, None].exp())
        state += beta[0, token, :, None, None] * (v[0, token, ..., None] - state @ k[token]) * k[token].mT
        outputs.append(state @ q[token] * q.shape[2] ** -0.5)
    return torch.stack(outputs).view(v.shape).to(v.dtype), None, None


def _let_ranks_share_a_context():
    from sglang.srt.distributed import parallel_state
    from sglang.srt.layers.attention.triton_backend import TritonAttnBackend
    from sglang.srt.mem_cache.memory_pool import MLATokenToKVPool
    from sglang.srt.model_executor import model_runner
    from sglang.srt.models.deepseek_common.utils import FORWARD_ABSORB_CORE_ATTENTION_BACKENDS

    FORWARD_ABSORB_CORE_ATTENTION_BACKENDS.append("triton")  # MLA models share only under these.
    # It allows that only on accelerators, and on a CPU it would pad the KV heads to one for each rank.
    parallel_state.is_hip = lambda: sys._getframe(1).f_code.co_name == "initialize_model_parallel"
    model_runner.adjust_config_with_unaligned_cpu_tp = lambda config, *_: config
    extend = TritonAttnBackend.forward_extend

    def extend_alone_for_mla(backend, *operands, **options):
        """A whole prompt needs no cache, and so no other rank."""
        with patch.object(backend, "dcp_size", 1 if backend.use_mla else backend.dcp_size):
            return extend(backend, *operands, **options)

    TritonAttnBackend.forward_extend = extend_alone_for_mla
    # Only the writer of the row's two parts leaves out other ranks' tokens.
    MLATokenToKVPool.set_kv_buffer = lambda pool, layer, slots, rows, *_, **options: pool.set_mla_kv_buffer(
        layer, slots, *rows.tensor_split([pool.kv_lora_rank], dim=-1), **options
    )


def _leave_out_experts():
    """gpt-oss is then a stack of attention layers, which are what the tests compare."""
    from sglang.srt.models.gpt_oss import GptOssAttention, GptOssSparseMoeBlock

    create = GptOssAttention.__init__  # It asks for bf16, which Triton's interpreter lacks.
    GptOssAttention.__init__ = lambda *parts, **more: create(*parts, **more | {"params_dtype": torch.float16})
    GptOssSparseMoeBlock.__init__ = lambda block, *_, **__: torch.nn.Module.__init__(block)
    GptOssSparseMoeBlock.forward = lambda _block, hidden, *_: torch.zeros_like(hidden)
