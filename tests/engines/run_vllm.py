"""run_vllm.py JOB.json RESULT.json: generates with one engine, and reports what each worker's backend did."""

import gc
import json
import os
import sys
from pathlib import Path


class Probe:
    """vLLM adds these methods to each worker."""

    def watch_steps(self):
        from mla_tune.engines import vllm as plugin

        self.steps = []
        if plugin.hook is None:
            return
        from mla_tune.engines.vllm.backend import Builder

        build = Builder.build

        def watched(builder, *arguments, **options):
            metadata = build(builder, *arguments, **options)
            step, mixed = metadata.split.step, metadata.split.rest is not None
            if step is not None:
                self.steps.append(
                    {"q_len": step.q_len, "mixed": mixed, "ragged": "qo_indptr" in step.indices}
                )
            return metadata

        Builder.build = watched

    def report(self):
        from mla_tune.engines.vllm import hook

        if hook is None:
            return None
        hook.publish()
        names = ("by_route", "passed", "taken", "left")
        return {"steps": self.steps, **{name: dict(getattr(hook, name)) for name in names}}


def main():
    gc.disable()  # It slows the imports.
    from vllm import LLM, SamplingParams

    job = json.loads(Path(sys.argv[1]).read_text())
    engine = LLM(**job["options"], worker_extension_cls="run_vllm.Probe")
    engine.collective_rpc("watch_steps")
    sampling = SamplingParams(
        temperature=0, max_tokens=job["tokens"], logprobs=20, ignore_eos=True, detokenize=False
    )
    outputs = [
        output
        for wave in job["waves"]
        for output in engine.generate(
            [{"prompt_token_ids": prompt} for prompt in wave], sampling, use_tqdm=False
        )
    ]
    result = {
        "tokens": [output.outputs[0].token_ids for output in outputs],
        "logprobs": [
            [{token: entry.logprob for token, entry in top.items()} for top in output.outputs[0].logprobs]
            for output in outputs
        ],
        "shared_tokens": sum(output.num_cached_tokens for output in outputs),
        "workers": engine.collective_rpc("report"),
    }
    Path(sys.argv[2]).write_text(json.dumps(result))
    os._exit(0)  # The test ends the workers, sooner than vLLM would.


if __name__ == "__main__":
    main()
