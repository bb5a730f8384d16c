"""A plugin for both engines that changes scales, rounding, masks and weights, as the environment asks."""

import os
import sys

# Where there is no second stock backend, a softmax scale that is so far off changes only the roundings.
NUDGE = 1 + 2**-12


def register():
    if os.environ.get("WRONG_SCALE"):
        _spoil_our_softmax()
    if os.environ.get("CACHE_SCALES"):
        _calibrate_vllms_cache()
    if os.environ.get("ROUND_OUR_Q"):
        _let_vllm_round_our_q()
    if os.environ.get("KEEP_TRITONS_Q"):
        _keep_vllm_from_rounding_tritons_q()
    if os.environ.get("WRONG_LISTS"):
        _spoil_our_lists()
    if os.environ.get("WITHOUT_CHUNKS"):
        _drop_our_chunks()
    if os.environ.get("NOT_CAUSAL"):
        _let_new_tokens_see_each_other()
    if os.environ.get("SHORT_STEPS"):
        _cut_a_lone_prompt_too()
    is_sglang = "sglang" in sys.modules
    if os.environ.get("NUDGED"):
        _nudge_sglangs_softmax() if is_sglang else _nudge_vllms_softmax()
    if os.environ.get("DRAWN_WEIGHTS"):
        _draw_dummy_weights(is_sglang)


def _spoil_our_lists():
    """Every other entry is dropped."""
    from mla_tune import Attention

    run = Attention.run

    def run_on_halves(*operands, **more):
        for name in filter(lambda name: more.get(name) is not None, ("indices", "blocks")):
            more[name] = more[name].clone()
            more[name][..., 1::2] = -1
        return run(*operands, **more)

    Attention.run = run_on_halves


def _drop_our_chunks():
    from mla_tune.routes import Geometry

    create = Geometry.__init__
    Geometry.__init__ = lambda *parts, **fields: create(*parts, **fields | {"chunk": 0})


def _let_new_tokens_see_each_other():
    """As the block of some drafters does."""
    from vllm.v1.attention.backend import CommonAttentionMetadata

    create = CommonAttentionMetadata.__init__
    CommonAttentionMetadata.__init__ = lambda *parts, **fields: create(*parts, **fields | {"causal": False})


def _cut_a_lone_prompt_too():
    """vLLM keeps to long_prefill_token_threshold only while another request waits."""
    from vllm.v1.core.sched.scheduler import Scheduler

    counts = Scheduler.get_request_counts
    Scheduler.get_request_counts = lambda scheduler: (counts(scheduler)[0], counts(scheduler)[1] + 1)


def _nudge_vllms_softmax():
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    load = WorkerWrapperBase.load_model

    def load_nudged(wrapper, *arguments, **options):
        load(wrapper, *arguments, **options)
        for layer in wrapper.worker.vllm_config.compilation_config.static_forward_context.values():
            for name in {"scale", "softmax_scale"} & vars(getattr(layer, "impl", layer)).keys():
                vars(getattr(layer, "impl", layer))[name] *= NUDGE

    WorkerWrapperBase.load_model = load_nudged


def _nudge_sglangs_softmax():
    from sglang.srt.layers.radix_attention import RadixAttention

    create = RadixAttention.__init__

    def create_nudged(layer, *arguments, **options):
        create(layer, *arguments, **options)
        layer.scaling *= NUDGE

    RadixAttention.__init__ = create_nudged
    if os.environ.get("SPARSE_MODEL") == "minimax":  # Its kernel does not ask the layer.
        from sglang.srt.layers.attention.minimax_sparse_ops import minimax_sparse as kernels

        attend = kernels.flash_decode_with_gqa_share_sparse
        kernels.flash_decode_with_gqa_share_sparse = lambda **given: attend(**given | {"q_scale": NUDGE})


def _draw_dummy_weights(is_sglang):
    """The engines' own give the same output whatever attention does."""
    import torch

    def load_weights(model):
        draw = torch.Generator().manual_seed(0)
        for key, weight in model.named_parameters():
            values = torch.randn(weight.shape, generator=draw, device="cpu", dtype=torch.float32)
            if weight.dim() == 2:
                values *= (2 if "q_b_proj" in key else 1) * weight.shape[1] ** -0.5
            weight.data.copy_(values if weight.dim() == 2 else 1 + values / 8)

    if is_sglang:
        from sglang.srt.model_loader import loader

        loader.initialize_dummy_weights = load_weights
    else:
        from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader

        DummyModelLoader.load_weights = lambda _loader, model, _config: load_weights(model)


def _spoil_our_softmax():
    from mla_tune import Attention

    run = Attention.run
    Attention.run = lambda *operands, sm_scale, **more: run(*operands, sm_scale=1.1 * sm_scale, **more)


def _let_vllm_round_our_q():
    from mla_tune.engines.vllm import impls

    taking_over = impls.taking_over

    def taking_over_rounded(*arguments):
        impl = taking_over(*arguments)
        impl.supports_quant_query_input = True
        return impl

    impls.taking_over = taking_over_rounded


def _keep_vllm_from_rounding_tritons_q():
    """As on the cards that have no fp8 products."""
    from vllm.v1.attention.backends.triton_attn import TritonAttentionImpl

    create = TritonAttentionImpl.__init__

    def create_unrounded(impl, *arguments, **options):
        create(impl, *arguments, **options)
        impl.supports_quant_query_input = False

    TritonAttentionImpl.__init__ = create_unrounded


def _calibrate_vllms_cache():
    """As a quantised checkpoint would. Scales of 1 would hide a mix-up."""
    from vllm.model_executor.layers.attention import Attention, MLAAttention

    def calibrating(process):
        def process_weights_after_loading(layer, *arguments):
            process(layer, *arguments)
            for name, scale in (("_k_scale", 0.5), ("_v_scale", 0.25)):
                getattr(layer, name).fill_(scale)
                if os.environ.get("HEAD_SCALES"):
                    factors = getattr(layer, name).new_tensor([1, 0.125])
                    setattr(layer, name, scale * factors)
                setattr(layer, f"{name}_float", scale)

        return process_weights_after_loading

    for kind in (Attention, MLAAttention):
        kind.process_weights_after_loading = calibrating(kind.process_weights_after_loading)
