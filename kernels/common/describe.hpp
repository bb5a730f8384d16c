// Turns a built-in kernel, a struct of static functions that throw, into the C descriptor that plugins use.
//
//   struct Params           int32_t fields in the order of kParams; any further ones are 0
//   kParams                 an array of mla_param
//   kFlags                  of kernel.h, if any. Every built-in kernel outlives its plan
//   available(device)       throws if it cannot run there
//   propose(config, pinned, exhaustive) -> vector<Params>
//   check(config, params)   throws if unsupported, where the features do not already say so
//   workspace_size, prepare, plan, run
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstring>
#include <initializer_list>
#include <numeric>
#include <tuple>
#include <vector>

#include "base/error.hpp"
#include "mla/kernel.h"

namespace mla {

template <typename... Args>
void require(bool condition, fmt::format_string<Args...> reason, Args&&... args) {
  if (!condition) fail(MLA_ERROR_UNSUPPORTED, reason, std::forward<Args>(args)...);
}

template <size_t... Sizes>
constexpr auto joined(const std::array<mla_param, Sizes>&... lists) {
  return std::apply([](auto... all) { return std::array{all...}; }, std::tuple_cat(lists...));
}

// The values to propose for one parameter.
inline std::vector<int> unless_pinned(int pinned, std::vector<int> values) {
  return pinned == MLA_PARAM_FREE ? std::move(values) : std::vector<int>{pinned};
}

// Replaces each proposal by one copy for each value of a parameter.
template <typename Params, typename Field>
void vary(std::vector<Params>& proposals, Field field, const std::vector<int>& values) {
  std::vector<Params> varied;
  for (Params proposal : proposals) {
    for (const int value : unless_pinned(proposal.*field, values)) {
      proposal.*field = value;
      varied.push_back(proposal);
    }
  }
  proposals = std::move(varied);
}

// Where parameters hardly interact, few need to be varied at a time.
template <typename Params>
void keep_near_the_first(std::vector<Params>& proposals, int most_changes) {
  if (proposals.empty()) return;
  using Values = std::array<int32_t, sizeof(Params) / sizeof(int32_t)>;
  const auto first = std::bit_cast<Values>(proposals.front());
  std::erase_if(proposals, [&](const Params& proposal) {
    const auto values = std::bit_cast<Values>(proposal);
    return std::inner_product(first.begin(), first.end(), values.begin(), 0, std::plus{},
                              std::not_equal_to{}) > most_changes;
  });
}

inline bool has_length_hint(const mla_step& step) { return step.max_kv_len != MLA_ANY_LENGTH; }

// For unknown lengths the tuner times each offer on several loads, so kernels offer few.
inline bool wants_few(const mla_config& config, bool exhaustive) {
  return !exhaustive && !has_length_hint(config.step);
}

inline int longest_expected(const mla_step& step) {
  return has_length_hint(step) ? std::min(step.max_kv_len, step.kv_capacity) : step.kv_capacity;
}

template <typename Kernel>
class Described {
  using Params = typename Kernel::Params;
  static constexpr size_t kParamBytes = Kernel::kParams.size() * sizeof(int32_t);
  static_assert(sizeof(Params) >= kParamBytes);

  static Params params_of(const mla_config* config) {
    Params params{};
    std::memcpy(static_cast<void*>(&params), config->params, kParamBytes);
    return params;
  }

  template <typename Body>
  static mla_status guarded(mla_reason* reason, Body&& body) {
    return catch_errors(body, [reason](const char* message) {
      static_cast<void>(std::snprintf(reason->text, sizeof reason->text, "%s", message));
    });
  }

  static mla_status available(const mla_device_info* device, mla_reason* reason) {
    return guarded(reason, [&] { Kernel::available(*device); });
  }

  static void candidates(const mla_config* config, int32_t exhaustive, mla_candidate_sink sink,
                         void* context) {
    for (const Params& params : Kernel::propose(*config, params_of(config), exhaustive != 0)) {
      std::array<int32_t, MLA_MAX_PARAMS> values{};
      std::memcpy(values.data(), &params, kParamBytes);
      sink(context, values.data());
    }
  }

  static mla_status supports(const mla_config* config, mla_reason* reason) {
    return guarded(reason, [&] { Kernel::check(*config, params_of(config)); });
  }

  static mla_workspace_size workspace_size(const mla_config* config) {
    return Kernel::workspace_size(*config, params_of(config));
  }

  static mla_status prepare(const mla_device_info* device, mla_reason* reason) {
    return guarded(reason, [&] { Kernel::prepare(*device); });
  }

  static mla_status plan(const mla_config* config, const mla_sequences* sequences,
                         const mla_workspace* workspace, void* stream, mla_reason* reason) {
    return guarded(reason, [&] { Kernel::plan(*config, params_of(config), *sequences, *workspace, stream); });
  }

  static mla_status run(const mla_config* config, const mla_sequences* sequences, const mla_tensors* tensors,
                        const mla_workspace* workspace, void* stream, mla_reason* reason) {
    return guarded(
        reason, [&] { Kernel::run(*config, params_of(config), *sequences, *tensors, *workspace, stream); });
  }

 public:
  static mla_kernel as(const char* name, const char* source_hash, mla_backend backend, const char* features,
                       uint32_t flags = 0, mla_precision precision = MLA_PRECISION_EXACT) {
    mla_kernel kernel{};
    kernel.abi_version = MLA_KERNEL_ABI_VERSION;
    kernel.flags = flags | MLA_KERNEL_OUTLIVES_PLAN;
    if constexpr (requires { Kernel::kFlags; }) kernel.flags |= Kernel::kFlags;
    kernel.name = name;
    kernel.source_hash = source_hash;
    kernel.backend = backend;
    kernel.precision = precision;
    kernel.params = Kernel::kParams.data();
    kernel.param_count = static_cast<int32_t>(Kernel::kParams.size());
    if constexpr (requires { &Kernel::available; }) kernel.available = available;
    kernel.candidates = candidates;
    kernel.supports = supports;
    kernel.workspace_size = workspace_size;
    if constexpr (requires { &Kernel::prepare; }) kernel.prepare = prepare;
    if constexpr (requires { &Kernel::plan; }) kernel.plan = plan;
    kernel.run = run;
    kernel.features = features;
    return kernel;
  }
};

}  // namespace mla
