#include "device/hip/module.hpp"

#include "base/error.hpp"

namespace mla::hip {

Handle Module::function(Card card, const char* name) {
  const std::scoped_lock lock(mutex_);
  Handle& function = functions_[{card, name}];
  if (function != nullptr) return function;

  const Api& api = api_for(card.index);
  const CurrentCard current(card.index);
  const OutsideCapture outside(card.index);
  Handle& module = modules_[card];
  if (module == nullptr) {
    const void* image = images_(card.arch);
    if (image == nullptr) fail(MLA_ERROR_UNSUPPORTED, "this build has no gfx{} code", card.arch);
    api.check(api.hipModuleLoadData(&module, image), "loading a code object");
  }
  api.check(api.hipModuleGetFunction(&function, module, name), name);
  return function;
}

void Module::enqueue(Card card, const char* name, int64_t groups, int threads, void* arguments,
                     void* stream) {
  if (groups > most_groups(threads))
    fail(MLA_ERROR_UNSUPPORTED, "{} needs more workgroups than a grid has", name);
  const Api& api = api_for(card.index);
  api.check(api.hipModuleLaunchKernel(function(card, name), static_cast<unsigned>(groups), 1, 1, threads, 1,
                                      1, 0, stream, &arguments, nullptr),
            name);
}

}  // namespace mla::hip
