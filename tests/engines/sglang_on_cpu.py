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
