#include "serving/memory/summary.hpp"

#include <set>

#include "base/text_table.hpp"
#include "kernels/formats/row_format.hpp"
#include "serving/memory/estimate.hpp"

namespace mla::serving {
namespace {

struct Grid {
  std::set<int32_t> batches;
  std::set<int32_t> contexts;
  int32_t q_len = 1;
  Load largest{1, 1};
};

using Grids = std::map<GeometryKey, std::vector<const Problem*>>;

Grid grid_of(const Grids& grids, const Stack& stack, const MemoryBudget& budget) {
  Grid grid;
  for (const LayerKind& kind : stack.kinds) {
    const auto problems = grids.find(sort_key(kind.geometry));
    if (problems == grids.end()) continue;
    for (const Problem* problem : problems->second) {
      const Load load{budget.batch > 0 ? budget.batch : problem->batch,
                      budget.context > 0 ? budget.context : problem->kv_len};
      grid.batches.insert(load.batch);
      grid.contexts.insert(load.context);
      grid.q_len = std::max(grid.q_len, problem->q_len);
      if (int64_t{load.batch} * load.context >= int64_t{grid.largest.batch} * grid.largest.context)
        grid.largest = load;
    }
  }
  return grid;
}

// A spread of them, with the first and the last.
std::vector<int32_t> a_few_of(const std::set<int32_t>& values) {
  constexpr size_t kMost = 12;
  std::vector<int32_t> all(values.begin(), values.end());
  if (all.size() <= kMost) return all;
  std::vector<int32_t> few(kMost);
  for (size_t index = 0; index < kMost; ++index) few[index] = all[index * (all.size() - 1) / (kMost - 1)];
  return few;
}

int64_t whole(double bytes) { return static_cast<int64_t>(std::min(bytes, 0x1p62)); }

Json stack_json(const Stack& stack, const Grid& grid, const MemoryBudget& budget) {
  const MemoryEstimate estimate(stack, grid.q_len, budget.device, budget.at_hand);
  const double weights = budget.model_weight_bytes.value_or(0) / stack.tp;
  const double room =
      std::max(budget.usable_share * static_cast<double>(budget.device.memory_bytes) - weights, 0.0);
  Json kinds = Json::array();
  for (const LayerKind& kind : stack.kinds) {
    Json& entry = kinds.emplace_back(geometry_json(kind.geometry, Detail::kAll));
    entry.update(Json{{"sm_scale", kind.sm_scale},
                      {"layers", kind.layers},
                      {"cached_layers", kind.cached_layers},
                      {"shared_second_caches", kind.shared_second_caches},
                      {"indexers", kind.indexers},
                      {"bytes_per_token_per_layer", bytes_per_token(kind.geometry)}});
  }
  Json batches = Json::array();
  for (const int32_t context : a_few_of(grid.contexts))
    batches.push_back({{"context", context}, {"batch", estimate.largest_batch(context, room)}});
  Json contexts = Json::array();
  for (const int32_t batch : a_few_of(grid.batches))
    contexts.push_back({{"batch", batch}, {"context", estimate.longest_context(batch, room)}});
  const double cache = estimate.cache_bytes(grid.largest);
  const double workspace = estimate.workspace_bytes(grid.largest);
  const std::string left_out = stack.left_out();
  const bool may_fit = cache + workspace <= room;
  const bool all_counted = budget.model_weight_bytes && stack.counted && left_out.empty();
  return {{"model", stack.text()},
          {"kv_format", kKvFormats.of(stack.kinds.front().geometry.kv_format)},
          {"tp", stack.tp},
          {"layers", stack.layers()},
          {"kinds", kinds},
          {"left_out", left_out.empty() ? Json() : Json(left_out)},
          {"skipped_layers", stack.skipped},
          {"bytes_per_token", bytes_per_token(stack)},
          {"weight_bytes", budget.model_weight_bytes ? Json(whole(weights)) : Json()},
          {"room_bytes", whole(room)},
          {"batch", grid.largest.batch},
          {"context", grid.largest.context},
          {"cache_bytes", whole(cache)},
          {"workspace_bytes", whole(workspace)},
          {"workspace_is_exact", estimate.workspace_is_exact()},
          {"fits", may_fit && !all_counted ? Json() : Json(may_fit)},
          {"largest_batch", all_counted ? batches : Json()},
          {"longest_context", all_counted ? contexts : Json()},
          {"batch_at_most", batches},
          {"context_at_most", contexts}};
}

std::string size_text(const Json& bytes) {
  const double value = bytes.get<double>();
  return value < 0x1p30 ? fmt::format("{:.1f} MiB", value / 0x1p20)
                        : fmt::format("{:.2f} GiB", value / 0x1p30);
}

std::string limits_text(const Json& limits, const std::string& given, const std::string& found,
                        const std::string& label) {
  std::vector<std::string> headings{"  at a " + given + " of"};
  std::vector<std::string> cells{"  " + label};
  for (const Json& limit : limits) {
    headings.push_back(fmt::format(">{}", limit.at(given).dump()));
    cells.push_back(limit.at(found).dump());
  }
  TextTable rows(headings);
  rows.add(cells);
  return rows.text();
}

std::string stack_text(const Json& stack) {
  std::vector<std::string> layers;
  for (const Json& kind : stack.at("kinds")) {
    layers.push_back(
        fmt::format("{} x {}", kind.at("cached_layers").dump(), kind.at("bytes_per_token_per_layer").dump()));
    if (kind.at("shared_second_caches") != 0)
      layers.back() += fmt::format(" less {} shared second caches", kind.at("shared_second_caches").dump());
  }
  const bool has_weights = !stack.at("weight_bytes").is_null();
  const std::string weights = has_weights
                                  ? size_text(stack.at("weight_bytes")) + " on each device, which leaves "
                                  : "not counted, so what is left is less than ";
  const Json& left_out = stack.at("left_out");
  const std::string uncounted = left_out.is_null() ? ""
                                                   : fmt::format("  not counted: any state or cache of {}\n",
                                                                 left_out.get<std::string>());
  const Json& fits = stack.at("fits");
  const std::string verdict =
      !fits.is_null() ? ", and " + (fits ? styled(Style::kGood, "fits") : styled(Style::kBad, "does not fit"))
      : !left_out.is_null() ? "; no verdict, since not all is counted"
      : has_weights         ? "; for a verdict, give --layers"
                            : "; for a verdict, give --parameters and --weight-bits";
  const bool bounds = stack.at("largest_batch").is_null();
  return fmt::format(
             "\n{}\n  a token takes {} bytes ({})\n{}  weights: {}{}\n  {} x {} takes {} of cache and {}{} "
             "of "
             "workspace{}\n",
             styled(Style::kHeading, stack.at("model")), stack.at("bytes_per_token").dump(),
             fmt::join(layers, " + "), uncounted, weights, size_text(stack.at("room_bytes")),
             stack.at("batch").dump(), stack.at("context").dump(), size_text(stack.at("cache_bytes")),
             stack.at("workspace_is_exact") ? "" : "about ", size_text(stack.at("workspace_bytes")),
             verdict) +
         limits_text(stack.at("batch_at_most"), "context", "batch",
                     bounds ? "the batch cannot exceed" : "the largest batch is") +
         limits_text(stack.at("context_at_most"), "batch", "context",
                     bounds ? "the context cannot exceed" : "the longest context is");
}

}  // namespace

Json memory_json(const Suite& suite, const MemoryBudget& budget) {
  Grids grids;
  for (const Task& task : suite.tasks) grids[sort_key(task.problem.geometry)].push_back(&task.problem);
  Json stacks = Json::array();
  for (const Stack& stack : suite.stacks)
    stacks.push_back(stack_json(stack, grid_of(grids, stack, budget), budget));
  return {{"device", budget.device.name},
          {"memory_bytes", budget.device.memory_bytes},
          {"usable_share", budget.usable_share},
          {"models", stacks}};
}

std::string memory_text(const Json& summary) {
  std::string text =
      fmt::format("{}: {}, of which {:g}% is used\n", printable(summary.at("device")),
                  size_text(summary.at("memory_bytes")), 100 * summary.at("usable_share").get<double>());
  for (const Json& stack : summary.at("models")) text += stack_text(stack);
  return text;
}

}  // namespace mla::serving
