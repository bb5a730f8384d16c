"""SGLang's server, also without a GPU."""

import sys

import torch

if not torch.cuda.is_available():
    import sglang_on_cpu

    sglang_on_cpu.install()

if __name__ == "__main__":
    from sglang.launch_server import run_server
    from sglang.srt.plugins import load_plugins
    from sglang.srt.server_args import prepare_server_args

    load_plugins()
    run_server(prepare_server_args(sys.argv[1:]))
