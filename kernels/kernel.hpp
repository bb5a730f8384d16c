#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/candidate.hpp"
#include "mla/kernel.h"
#include "spec/features.hpp"

namespace mla {

// A kernel's C descriptor with its optional parts filled in and its failures thrown.
class Kernel {
 public:
  Kernel(const mla_kernel& descriptor, std::string source_hash)
      : descriptor_(descriptor), source_hash_(std::move(source_hash)) {}

  std::string name() const { return descriptor_.name; }
  const std::string& source_hash() const { return source_hash_; }
  mla_backend backend() const { return static_cast<mla_backend>(descriptor_.backend); }
  mla_precision precision() const { return static_cast<mla_precision>(descriptor_.precision); }
  const Features& features() const { return features_; }
  bool sized_by_capacity() const { return (descriptor_.flags & MLA_KERNEL_SIZED_BY_CAPACITY) != 0; }
  bool outlives_plan() const { return (descriptor_.flags & MLA_KERNEL_OUTLIVES_PLAN) != 0; }
  bool clears_padding() const { return (descriptor_.flags & MLA_KERNEL_CLEARS_PADDING) != 0; }
  std::span<const mla_param> params() const {
    return {descriptor_.params, static_cast<size_t>(descriptor_.param_count)};
  }

  // Each gives the reason against, or nothing.
  std::optional<std::string> unavailable(const mla_device_info& device) const;
  std::optional<std::string> unsupported(const mla_config& config) const;

  // Writes named parameters into a config. Throws MLA_ERROR_UNSUPPORTED unless they are exactly this
  // kernel's.
  void bind(const ParamValues& values, mla_config& config) const;

  struct Proposal {
    std::vector<Candidate> candidates;  // supported, distinct, likeliest first
    std::string refusal;                // why there are none
  };
  Proposal propose(mla_config config, const ParamValues& pinned, bool exhaustive) const;

  mla_workspace_size workspace_size(const mla_config& config) const;
  void prepare(const mla_device_info& device) const;
  void plan(const mla_config& config, const mla_sequences& sequences, const mla_workspace& workspace,
            void* stream) const;
  void run(const mla_config& config, const mla_sequences& sequences, const mla_tensors& tensors,
           const mla_workspace& workspace, void* stream) const;

 private:
  mla_kernel descriptor_;
  std::string source_hash_;
  Features features_{descriptor_.features == nullptr ? MLA_BASIC_FEATURES : descriptor_.features};
};

// A pattern is a family ("splitk"), a name, or a glob.
bool kernel_matches(const std::string& pattern, const std::string& kernel_name);

}  // namespace mla
