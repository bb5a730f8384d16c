#include "spec/problem_names.hpp"

#include <cmath>
#include <set>

#include "base/files.hpp"

namespace mla {
namespace {

bool has_default_scale(const Problem& problem) {
  return problem.sm_scale == 1 / std::sqrt(static_cast<double>(problem.geometry.qk_dim));
}

std::string list_tag(const Problem& problem) { return content_hash(json_text(problem.each)).substr(0, 6); }

}  // namespace

std::string workload_title(const Problem& problem) {
  return geometry_text(problem.geometry) +
         (has_default_scale(problem) ? "" : fmt::format(" scale {}", problem.sm_scale));
}

std::string problem_title(const Problem& problem) {
  return fmt::format("{}, {}{}", workload_title(problem), problem.shape_text(),
                     problem.each.empty() ? "" : " " + list_tag(problem));
}

std::string problem_path(const Problem& problem) {
  static const std::set<std::string> always{"heads", "kv_format", "batch", "kv_len", "q_len"};
  static const Json defaults = problem_json({});
  Json fields = problem_json(problem);
  fields.erase("op");
  if (!problem.each.empty()) fields["lengths"] = "each_" + list_tag(problem);
  std::string path = kOps.of(problem.geometry.op);
  for (const auto& [key, value] : fields.items()) {
    const bool usual = key == "sm_scale" ? has_default_scale(problem) : value == defaults.value(key, Json());
    if (!usual || always.contains(key)) path += fmt::format("/{}:{}", key, plain_text(value));
  }
  return path;
}

}  // namespace mla
