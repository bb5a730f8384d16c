"""A plugin for both engines that changes scales and rounding, as the environment asks."""

import os


def register():
    if os.environ.get("WRONG_SCALE"):
        _spoil_our_softmax()
    if os.environ.get("CACHE_SCALES"):
        _calibrate_vllms_cache()
    if os.environ.get("ROUND_OUR_Q"):
        _let_vllm_round_our_q()
    if os.environ.get("KEEP_TRITONS_Q"):
        _keep_vllm_from_rounding_tritons_q()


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
                setattr(layer, f"{name}_float", scale)

        return process_weights_after_loading

    for kind in (Attention, MLAAttention):
        kind.process_weights_after_loading = calibrating(kind.process_weights_after_loading)
