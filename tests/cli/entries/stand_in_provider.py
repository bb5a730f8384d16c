"""Takes the place of a provider's module, under its kernels' names, with times that a test chooses.

STAND_INS is JSON. By kernel it has "quick", "wrong" or "declines", and by provider "missing".
The other kernels are slow.
"""

import json
import os
import time

from mla_tune.providers.sdpa import sdpa_bmm

SPLITS = {"num_splits": [0, 32]}
PROVIDER = __name__.rpartition(".")[2]
TUNE = {
    "fa3": {f"fa3_{name}": SPLITS for name in ("mla", "mla_wide", "gqa", "gqa_fast", "sinks", "sinks_fast")},
    "flashmla": {"flashmla_dense": {}, "flashmla_fast": {}},
    "vllm_triton": {"vllm_triton": SPLITS, "vllm_triton_fp8": SPLITS},
}[PROVIDER]
BEHAVIOUR = json.loads(os.environ["STAND_INS"])
PAUSE_SECONDS = 0.02


def version(_device):
    if BEHAVIOUR.get(PROVIDER) == "missing":
        raise NotImplementedError("not installed; pip install vllm")
    return "1"


class StandIn(sdpa_bmm):
    """An instance serves one trial, whose calls all have the same result. So only the first need compute."""

    sized_by_capacity = False

    def __init__(self, shape, num_splits=0):
        name = type(self).__name__
        self.behaviour = BEHAVIOUR.get(name, "declines" if "_wide" in name or "_sinks" in name else "slow")
        if self.behaviour == "declines":
            raise NotImplementedError("not this shape")
        super().__init__(shape)
        self.result = None

    def run(self, sequences, layer):
        if self.result is None:
            factor = 2 if self.behaviour == "wrong" else 1
            self.result = super().run(sequences, layer._replace(sm_scale=layer.sm_scale * factor))
        if self.behaviour == "slow":
            time.sleep(PAUSE_SECONDS)
        return self.result


for kernel in TUNE:
    op = "gqa" if "gqa" in kernel or "sinks" in kernel else "mla"
    formats = "fp8" if kernel.endswith(("_fast", "_fp8")) else "bf16"
    precision = "fast" if kernel.endswith("_fast") else "exact"
    declared = {"features": f"{op} q_bf16 {formats} window", "precision": precision}
    globals()[kernel] = type(kernel, (StandIn,), declared)
