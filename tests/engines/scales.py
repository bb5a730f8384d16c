"""A plugin for both engines that changes scales, as the environment asks."""

import os


def register():
    if os.environ.get("WRONG_SCALE"):
        _spoil_our_softmax()
    if os.environ.get("CACHE_SCALES"):
        _calibrate_vllms_cache()


def _spoil_our_softmax():
    from mla_tune import Attention

    run = Attention.run
    Attention.run = lambda *operands, sm_scale, **more: run(*operands, sm_scale=1.1 * sm_scale, **more)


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
