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

import torch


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
    if os.environ.get("SPARSE_MODEL"):
        _serve_deepseek_v32()
    if os.environ.get("WITHOUT_EXPERTS"):
        _leave_out_experts()


def _leave_out_experts():
    """gpt-oss is then a stack of attention layers, which are what the tests compare."""
    from sglang.srt.models.gpt_oss import GptOssAttention, GptOssSparseMoeBlock

    create = GptOssAttention.__init__  # It asks for bf16, which Triton's interpreter lacks.
    GptOssAttention.__init__ = lambda *parts, **more: create(*parts, **more | {"params_dtype": torch.float16})
    GptOssSparseMoeBlock.__init__ = lambda block, *_, **__: torch.nn.Module.__init__(block)
    GptOssSparseMoeBlock.forward = lambda _block, hidden, *_: torch.zeros_like(hidden)


def _serve_deepseek_v32():
    """SGLang's own backend describes the steps. Its indexer and its kernel have stand-ins."""
    from sglang.srt.layers.attention.dsa.dsa_indexer import Indexer
    from sglang.srt.layers.attention.dsa_backend import DeepseekSparseAttnBackend
    from sglang.srt.model_executor.forward_context import get_attn_backend

    def choose_slots(indexer, *, positions, forward_batch, **_):
        """Every other token, back from the new one."""
        slots = get_attn_backend().req_to_token[forward_batch.req_pool_indices]
        counts = forward_batch.extend_seq_lens if forward_batch.forward_mode.is_extend() else 1
        chosen = positions[:, None] - 2 * torch.arange(indexer.index_topk)
        return (
            slots.repeat_interleave(counts, 0)
            .gather(1, chosen.clamp(min=0))
            .masked_fill(chosen < 0, -1)
            .int()
        )

    def attend(_backend, *, q_rope, q_nope, kv_cache, page_table, sm_scale, v_head_dim, **_):
        rows = kv_cache.flatten(0, -2)[page_table.clamp(min=0)].float()
        scores = torch.cat((q_nope, q_rope), -1).float() @ rows.mT * sm_scale
        weights = scores.masked_fill(page_table[:, None] < 0, -torch.inf).softmax(-1)
        return (weights.to(q_nope.dtype).float() @ rows[..., :v_head_dim]).to(q_nope.dtype)

    torch.cuda.get_device_capability = lambda device=None: (9, 0)
    Indexer.forward = choose_slots
    DeepseekSparseAttnBackend._build_topk_v2_plan = lambda *_: None
    DeepseekSparseAttnBackend._forward_fa3 = attend
