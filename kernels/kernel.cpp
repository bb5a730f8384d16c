#include "kernels/kernel.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "spec/names.hpp"

namespace mla {
namespace {

// Calls a descriptor's function, which may be absent.
template <typename Function, typename... Args>
std::optional<Error> attempt(Function function, Args... args) {
  if (function == nullptr) return std::nullopt;
  mla_reason reason;
  reason.text[0] = '\0';
  const mla_status status = function(args..., &reason);
  if (status == MLA_OK) return std::nullopt;
  const std::string text(reason.text, strnlen(reason.text, sizeof reason.text));
  return Error(status, text.empty() ? "the kernel gave no reason" : text);
}

template <typename Function, typename... Args>
void insist(Function function, Args... args) {
  if (const auto error = attempt(function, args...)) throw Error(*error);
}

std::optional<std::string> reason_of(const std::optional<Error>& error) {
  return error ? std::optional<std::string>(error->what()) : std::nullopt;
}

}  // namespace

std::string Candidate::text() const {
  std::string text = kernel;
  for (const auto& [name, value] : params) text += fmt::format(" {}={}", name, value);
  return text;
}

std::optional<std::string> Kernel::unavailable(const mla_device_info& device) const {
  if (device.backend != backend()) return fmt::format("needs the {} backend", kBackends.of(backend()));
  return reason_of(attempt(descriptor_.available, &device));
}

std::optional<std::string> Kernel::unsupported(const mla_config& config) const {
  if (auto refusal = features_.refusal(config.geometry, config.step)) return refusal;
  if (precision() > config.geometry.precision) return "needs precision fast";
  for (size_t index = 0; index < params().size(); ++index) {
    const mla_param& param = params()[index];
    if (config.params[index] < param.min || config.params[index] > param.max) {
      return fmt::format("{} must be from {} to {}", param.name, param.min, param.max);
    }
  }
  return reason_of(attempt(descriptor_.supports, &config));
}

void Kernel::bind(const ParamValues& values, mla_config& config) const {
  size_t known = 0;
  for (size_t index = 0; const mla_param& param : params()) {
    // Stored routes lack a parameter that is newer than they are. Its least value does as the kernel did
    // then.
    const auto found = values.find(param.name);
    config.params[index++] = found == values.end() ? param.min : found->second;
    known += found == values.end() ? 0 : 1;
  }
  if (known != values.size()) fail(MLA_ERROR_UNSUPPORTED, "{} was given a parameter that it lacks", name());
}

Kernel::Proposal Kernel::propose(mla_config config, const ParamValues& pinned, bool exhaustive) const {
  if (const auto refusal = features_.refusal(config.geometry, config.step)) return {{}, *refusal};
  using Values = std::array<int32_t, MLA_MAX_PARAMS>;
  struct Offers {
    size_t width;
    std::vector<Values> values;
  } offers{params().size(), {}};

  Values pins{};
  Values least{};
  for (size_t index = 0; index < params().size(); ++index) {
    const auto found = pinned.find(params()[index].name);
    pins[index] = found == pinned.end() ? MLA_PARAM_FREE : found->second;
    least[index] = params()[index].min;
  }
  std::ranges::copy(pins, config.params);
  if (descriptor_.candidates != nullptr) {
    const auto sink = [](void* context, const int32_t* values) {
      auto& received = *static_cast<Offers*>(context);
      std::copy_n(values, received.width, received.values.emplace_back().begin());
    };
    descriptor_.candidates(&config, exhaustive ? 1 : 0, sink, &offers);
  }
  const bool declines = offers.values.empty() && descriptor_.candidates != nullptr && !params().empty();
  if (offers.values.empty()) offers.values.push_back(least);  // so that `supports` gets to say why

  Proposal proposal;
  for (const Values& offer : offers.values) {
    Candidate candidate{name(), {}};
    for (size_t index = 0; index < params().size(); ++index) {
      config.params[index] = pins[index] == MLA_PARAM_FREE ? offer[index] : pins[index];
      candidate.params[params()[index].name] = config.params[index];
    }
    if (const auto reason = unsupported(config)) {
      if (proposal.refusal.empty()) proposal.refusal = *reason;
    } else if (declines) {
      proposal.refusal = "offers no candidate for this step; pin its parameters or give --exhaustive";
    } else if (std::ranges::find(proposal.candidates, candidate) == proposal.candidates.end()) {
      proposal.candidates.push_back(std::move(candidate));
    }
  }
  if (!proposal.candidates.empty()) proposal.refusal.clear();
  return proposal;
}

mla_workspace_size Kernel::workspace_size(const mla_config& config) const {
  return descriptor_.workspace_size == nullptr ? mla_workspace_size{} : descriptor_.workspace_size(&config);
}

void Kernel::prepare(const mla_device_info& device) const { insist(descriptor_.prepare, &device); }

void Kernel::plan(const mla_config& config, const mla_sequences& sequences, const mla_workspace& workspace,
                  void* stream) const {
  insist(descriptor_.plan, &config, &sequences, &workspace, stream);
}

void Kernel::run(const mla_config& config, const mla_sequences& sequences, const mla_tensors& tensors,
                 const mla_workspace& workspace, void* stream) const {
  insist(descriptor_.run, &config, &sequences, &tensors, &workspace, stream);
}

bool kernel_matches(const std::string& pattern, const std::string& kernel_name) {
  return kernel_name.substr(0, kernel_name.find('_')) == pattern ||
         fnmatch(pattern.c_str(), kernel_name.c_str(), 0) == 0;
}

}  // namespace mla
