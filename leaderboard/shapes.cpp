#include "leaderboard/shapes.hpp"

#include <algorithm>
#include <set>

#include "spec/features.hpp"

namespace mla {

bool suits_contest(const mla_geometry& geometry) {
  static const Features contest(fmt::format("mla q_bf16 {}", fmt::join(kKvFormats.names, " ")));
  return !contest.refusal(geometry) && !is_sparse(geometry);
}

Problem shape_of(Problem problem) {
  mla_geometry& geometry = problem.geometry;
  geometry.precision = MLA_PRECISION_EXACT;
  // A model has its one packed format, so an entry cannot choose another.
  if (format_of(geometry.kv_format).scaling == Scaling::kPacked) return problem;
  if (geometry.q_dtype == format_of(geometry.kv_format).default_q_dtype) geometry.q_dtype = MLA_DTYPE_BF16;
  geometry.kv_format = MLA_KV_BF16;
  return problem;
}

std::vector<Problem> shapes_of(const std::vector<Problem>& problems) {
  std::vector<Problem> shapes;
  std::set<std::string> seen;
  for (const Problem& problem : problems) {
    Problem shape = shape_of(problem);
    if (seen.insert(json_text(problem_json(shape))).second) shapes.push_back(std::move(shape));
  }
  return shapes;
}

std::vector<std::string> shape_names(const std::vector<Problem>& shapes) {
  std::vector<Json> described;
  described.reserve(shapes.size());
  for (const Problem& shape : shapes) {
    described.push_back(geometry_json(shape.geometry, Detail::kAll));
    described.back()["sm_scale"] = shape.sm_scale;
  }
  std::set<std::string> varying;
  for (const Json& fields : described) {
    for (const auto& [key, value] : fields.items()) {
      if (value != described.front().at(key)) varying.insert(key);
    }
  }
  std::vector<std::string> names;
  for (size_t index = 0; index < shapes.size(); ++index) {
    std::string& name = names.emplace_back(shapes[index].shape_text());
    for (const std::string& key : varying)
      name += fmt::format(", {} {}", key, plain_text(described[index].at(key)));
  }
  return names;
}

}  // namespace mla
