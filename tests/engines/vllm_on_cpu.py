"""A vLLM plugin that lets the ordinary wheel run without a GPU.

Its Triton kernels run in Triton's interpreter. These stand in for what it has only for CUDA.
"""

import importlib
import os

import torch

import vllm_sparse_on_cpu


def register():
    from vllm import _custom_ops
    from vllm.config import model
    from vllm.platforms import Platform
    from vllm.platforms.cpu import CpuPlatform
    from vllm.v1.attention.ops import triton_reshape_and_cache_flash

    torch.ops._C.init_cpu_memory_env = lambda nodes: None
    _custom_ops.concat_and_cache_mla = _cache_latents
    torch.cuda.get_device_capability = lambda device=None: (9, 0)
    CpuPlatform.get_attn_backend_cls = classmethod(_choose_backend)
    CpuPlatform.update_block_size_for_backend = Platform.__dict__["update_block_size_for_backend"]
    triton_reshape_and_cache_flash._is_supported_kv_cache_dtype = lambda dtype: True
    model._FLOAT16_NOT_SUPPORTED_MODELS.pop("gemma2")  # The real one overflows.
    _keep_chunked_prefill(CpuPlatform)
    _read_fp8_context()
    _behave_as_on_hopper()
    _reduce_through_gloo()
    _leave_out_experts()
    match os.environ.get("SPARSE_MODEL"):
        case "v32":
            vllm_sparse_on_cpu.serve_deepseek_v32()
        case "minimax":
            vllm_sparse_on_cpu.serve_minimax_m3()
        case "v4":
            importlib.import_module("vllm_v4_on_cpu").serve()  # It imports vLLM's layers.


def _choose_backend(_platform, selected, attn_selector_config, num_heads=None):
    from vllm.v1.attention.backends.registry import AttentionBackendEnum

    default = "TRITON_MLA" if attn_selector_config.use_mla else "TRITON_ATTN"
    default = "FLASH_ATTN_MLA_SPARSE" if attn_selector_config.use_sparse else default
    return (selected or AttentionBackendEnum[default]).get_path()


def _cache_latents(latent, rope, cache, slots, kv_cache_dtype, scale, **_):
    rows = torch.cat((latent, rope), dim=-1)[: len(slots)]
    if kv_cache_dtype.startswith("fp8"):
        rows = (rows / scale).to(torch.float8_e4m3fn).view(cache.dtype)
    slots, rows = slots[slots >= 0], rows[slots >= 0]
    cache[slots // cache.shape[1], slots % cache.shape[1]] = rows


def _keep_chunked_prefill(platform):
    """The CPU platform takes it from MLA models, with prefix caching and the choice of a page size."""
    update = platform.check_and_update_config

    def check_and_update_config(config):
        kept = [
            (part, name, getattr(part, name))
            for part, names in (
                (config.scheduler_config, ("enable_chunked_prefill", "max_num_batched_tokens")),
                (config.cache_config, ("enable_prefix_caching", "block_size")),
            )
            for name in names
        ]
        update(config)
        for part, name, value in kept:
            setattr(part, name, value)

    platform.check_and_update_config = staticmethod(check_and_update_config)


def _read_fp8_context():
    from vllm.model_executor.layers.attention.mla_attention import MLACommonImpl

    attend = MLACommonImpl._compute_prefill_context

    def attend_widened(impl, q, cache, metadata, k_scale):
        stored, impl.kv_cache_dtype = impl.kv_cache_dtype, "auto"
        wide = (cache.float() * k_scale).to(q.dtype) if stored.startswith("fp8") else cache
        result = attend(impl, q, wide, metadata, k_scale)
        impl.kv_cache_dtype = stored
        return result

    MLACommonImpl._compute_prefill_context = attend_widened


def _behave_as_on_hopper():
    """There, short prefills of MLA run on the latent, and Q is rounded for GQA's fp8 cache.

    OTHER_KERNELS makes a second stock backend, in which MLA decodes through its prefill.
    """
    from vllm.v1.attention.backends.mla.triton_mla import TritonMLAMetadataBuilder
    from vllm.v1.attention.backends.triton_attn import TritonAttentionImpl

    TritonMLAMetadataBuilder.reorder_batch_threshold = 0 if os.environ.get("OTHER_KERNELS") else 12
    TritonAttentionImpl.supports_dcp = TritonAttentionImpl.can_return_lse_for_decode = bool(
        os.environ.get("ANY_BACKEND_SHARES")
    )
    create = TritonAttentionImpl.__init__

    def create_rounding(impl, *arguments, **options):
        create(impl, *arguments, **options)
        impl.supports_quant_query_input = not os.environ.get("KEEP_TRITONS_Q")

    TritonAttentionImpl.__init__ = create_rounding


def _reduce_through_gloo():
    from triton.runtime.interpreter import InterpretedFunction
    from vllm.platforms.cpu import CpuPlatform

    base = "vllm.distributed.device_communicators.base_device_communicator.DeviceCommunicatorBase"
    CpuPlatform.get_device_communicator_cls = staticmethod(lambda: base)
    # The merge of the ranks asks its compiled kernel for these.
    InterpretedFunction.constexprs = property(
        lambda kernel: [name for name in kernel.arg_names if name in kernel.fn.__annotations__]
    )


def _leave_out_experts():
    """gpt-oss is then a stack of attention layers, which are what the tests compare."""
    from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import UnquantizedFusedMoEMethod
    from vllm.model_executor.models.gpt_oss import MLPBlock

    UnquantizedFusedMoEMethod.process_weights_after_loading = lambda method, layer: None
    MLPBlock.forward = lambda block, hidden: torch.zeros_like(hidden)
