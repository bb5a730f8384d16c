#pragma once

#include "kernels/kernel.hpp"
#include "leaderboard/worker/entry_timer.hpp"

namespace mla {

// The kernel with the parameters and on the problem of a request `load_entry`.
std::unique_ptr<LoadedEntry> make_plugin_entry(Device& device, Probes& probes, const Kernel& kernel,
                                               const Json& request);

}  // namespace mla
