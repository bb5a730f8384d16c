"""Lets SGLang's ordinary wheel run without a GPU and without its compiled kernels.

Its Triton kernels run in Triton's interpreter, and its layers in plain PyTorch.
"""

import copy
import importlib.abc
import importlib.machinery
import multiprocessing
import sys
import types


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
