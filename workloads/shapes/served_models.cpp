#include "workloads/shapes/served_models.hpp"

#include <algorithm>
#include <set>

#include "workloads/shapes/loads.hpp"

namespace mla {
namespace {

template <typename Item>
void add_once(std::vector<Item>& items, const Item& item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

// The same for every cache of a layer. Our backends run at precision exact.
mla_geometry plain_layer(mla_geometry geometry) {
  geometry.kv_format = geometry.q_dtype == MLA_DTYPE_FP16 ? MLA_KV_FP16 : MLA_KV_BF16;
  geometry.page_size = default_geometry().page_size;
  geometry.precision = MLA_PRECISION_EXACT;
  return geometry;
}

std::vector<Stack> distinct_models(const Suite& suite) {
  const bool is_recording = suite.name == "recorded";  // which lists one model's kinds of layer apart
  std::vector<Stack> models;
  for (Stack stack : suite.stacks) {
    std::erase_if(stack.kinds,
                  [](const LayerKind& kind) { return is_indexer(kind.geometry); });  // No backend has it.
    if (stack.kinds.empty()) continue;
    for (LayerKind& kind : stack.kinds) kind.geometry = plain_layer(kind.geometry);
    const mla_geometry& layer = stack.kinds.front().geometry;
    const auto same = std::ranges::find_if(models, [&](const Stack& model) {
      const mla_geometry& other = model.kinds.front().geometry;
      return is_recording && other.op == layer.op && other.q_dtype == layer.q_dtype;
    });
    if (same == models.end()) {
      add_once(models, stack);
    } else {
      for (const LayerKind& kind : stack.kinds) add_once(same->kinds, kind);
    }
  }
  return models;
}

std::vector<Task> tasks_of_layer(const Suite& suite, const mla_geometry& layer) {
  std::vector<Task> tasks;
  std::ranges::copy_if(suite.tasks, std::back_inserter(tasks),
                       [&](const Task& task) { return plain_layer(task.problem.geometry) == layer; });
  return tasks;
}

std::vector<CacheLayout> layouts_for(const std::vector<Task>& requests, Engine engine, UserChoices chosen,
                                     const DeviceDescription& device) {
  const int32_t own = plain_layer(requests.front().problem.geometry).kv_format;
  const int32_t fp8 = device.info.arch == 942 ? MLA_KV_FP8_FNUZ : MLA_KV_FP8;  // as gfx942 has it
  const std::vector<int32_t>& usual_pages = facts_of(engine).page_sizes;
  const auto is_asked = [&](int32_t mla_geometry::*field, int32_t value) {
    return std::ranges::any_of(requests,
                               [&](const Task& task) { return task.problem.geometry.*field == value; });
  };
  std::vector<int32_t> formats;
  for (const int32_t format : {own, fp8}) {
    if (is_asked(&mla_geometry::kv_format, format)) formats.push_back(format);
  }
  for (const int32_t format : {own, fp8}) {
    if (!chosen.kv_format) add_once(formats, format);
  }
  std::vector<int32_t> pages;
  for (const int32_t size : usual_pages) {
    if (!chosen.page_size || is_asked(&mla_geometry::page_size, size)) pages.push_back(size);
  }
  for (const Task& task : requests) add_once(pages, task.problem.geometry.page_size);
  std::vector<CacheLayout> layouts;
  for (const int32_t format : formats) {
    for (const int32_t size : pages) layouts.push_back({format, size});
  }
  return layouts;
}

// The user's own lengths if there are any, and otherwise the draws that routes are fitted on. Both are taken
// for a 16-bit cache, since draws are scaled by their bytes and every format must get the same.
void add_loads(ServedModel& model, size_t kind, const std::vector<Task>& given,
               const std::vector<Task>& requests, bool takes_shapes, bool on_cpu) {
  const mla_geometry& layer = model.stack.kinds[kind].geometry;
  std::map<std::pair<int32_t, Band>, std::vector<Problem>> bands;
  const auto add = [&](Problem load) {
    load.geometry = layer;
    add_once(bands[{load.q_len, band_of(load.batch)}], load);
  };
  for (Problem load : problems_of(given)) {
    if (load.each.empty() && (!takes_shapes || load.kv_capacity > 0)) continue;
    if (load.kv_capacity == 0) load.kv_capacity = std::max(requests.front().problem.kv_capacity, load.kv_len);
    add(load);
    model.has_given_loads = true;
  }
  for (Problem request : bands.empty() ? problems_of(requests) : std::vector<Problem>{}) {
    request.geometry = layer;
    std::ranges::for_each(any_length_loads(request, on_cpu), add);
  }
  for (const auto& [band, loads] : bands) {
    const size_t count = std::min<size_t>(loads.size(), kLoadKinds);
    for (size_t index = 0; index < count; ++index)
      model.loads.push_back({kind, loads[index * loads.size() / count]});
  }
}

std::vector<Task> lacking_requests(const std::vector<Task>& requests,
                                   const std::vector<CacheLayout>& layouts) {
  std::set<GeometryKey> tuned;
  for (const Task& task : requests) tuned.insert(sort_key(task.problem.geometry));
  std::set<std::string> seen;
  std::vector<Task> lacking;
  for (const CacheLayout layout : layouts) {
    for (const Task& task : requests) {
      const Problem problem = with_layout(task.problem, layout);
      if (!tuned.contains(sort_key(problem.geometry)) && seen.insert(json_text(problem_json(problem))).second)
        lacking.push_back({problem, task.workloads});
    }
  }
  return lacking;
}

}  // namespace

Problem with_layout(Problem problem, CacheLayout layout) {
  problem.geometry = plain_layer(problem.geometry);
  problem.geometry.kv_format = layout.kv_format;
  problem.geometry.page_size = layout.page_size;
  return problem;
}

std::vector<ServedModel> served_models(const Suite& given, Engine engine, UserChoices chosen,
                                       const DeviceDescription& device) {
  const Suite captured = as_engine_runs(given, engine, chosen);
  std::vector<ServedModel> models;
  for (const Stack& stack : distinct_models(given)) {
    ServedModel model{.stack = stack};
    std::vector<Task> requests;
    for (size_t kind = 0; kind < stack.kinds.size(); ++kind) {
      const mla_geometry& layer = stack.kinds[kind].geometry;
      const std::vector<Task> own = tasks_of_layer(captured, layer);
      add_loads(model, kind, tasks_of_layer(given, layer), own, chosen.lengths,
                device.info.backend == MLA_BACKEND_CPU);
      requests.insert(requests.end(), own.begin(), own.end());
    }
    if (requests.empty()) continue;  // The options have narrowed it away.
    model.layouts = layouts_for(requests, engine, chosen, device);
    model.requests = lacking_requests(requests, model.layouts);
    if (!model.layouts.empty()) models.push_back(std::move(model));
  }
  return models;
}

}  // namespace mla
