#include "workloads/shapes/sources.hpp"

#include <algorithm>
#include <numeric>

#include "spec/fields.hpp"
#include "workloads/models/model_config.hpp"

namespace mla {

StackSource::StackSource(const Fields& fields) : fields_(fields) {
  constexpr size_t kMostModels = 64;
  if (fields.contains("tp")) {
    tps_ = fields.at("tp").counts(1, kMaxHeads);
    if (!fields.contains("model") && !fields.contains("heads") && tps_ != std::vector{1})
      fields.at("tp").refuse("tp divides a model's heads; add `model: config.json`, or `heads`");
  }
  ModelChoices choices{.has_kv_format = fields.contains("kv_format")};
  if (fields.contains("model_family")) {
    if (!fields.contains("model"))
      fields.at("model_family").refuse("model_family says how to read a model; add `model: config.json`");
    choices.family = fields.at("model_family").text();
  }
  if (!fields.contains("model")) return;
  for (const auto& [key, given] : fields) {
    const auto sets = [&key = key](const Field& field) {
      return field.role == Field::Role::kLayout && field.name == key;
    };
    if (key == "head_dim" || std::ranges::any_of(geometry_fields(), sets))
      given.refuse("`model` sets {}; remove this line", given.key());
  }
  for (const YamlValue& item : fields.at("model").items()) {
    if (models_.size() == kMostModels) item.refuse("more than {} models are listed; list fewer", kMostModels);
    const std::filesystem::path path = item.path();
    models_.push_back(item.located([&] { return read_model_config(path, choices); }));
  }
}

std::vector<Stack> StackSource::stacks_of(const Problem& given) const {
  Storage storage{.page_size = given.geometry.page_size, .precision = given.geometry.precision};
  if (models_.empty() || fields_.contains("kv_format")) storage.kv_format = given.geometry.kv_format;
  if (fields_.contains("q_dtype")) storage.q_dtype = given.geometry.q_dtype;
  std::vector<Stack> stacks;
  for (const Stack& model :
       models_.empty() ? std::vector{Stack{{{given.geometry, given.sm_scale}}}} : models_) {
    Stack whole = model.stored_as(storage);
    for (LayerKind& kind : whole.kinds) {
      if (is_indexer(kind.geometry) && !models_.empty()) continue;  // The file's fields describe attention.
      if (fields_.contains("sm_scale")) kind.sm_scale = given.sm_scale;
      for (const Field& field : geometry_fields()) {
        if (field.role == Field::Role::kOption && fields_.contains(field.name))
          field.set(kind.geometry, field.get(given));
      }
    }
    if (fields_.contains("layers")) {
      const int32_t layers = fields_.at("layers").count(1, kMostModelLayers);
      whole = fields_.at("layers").located([&] { return whole.with_layers(layers); });
    }
    for (const int32_t tp : tps_)
      stacks.push_back(tp == 1 ? whole : fields_.at("tp").located([&] { return whole.divided(tp); }));
  }
  return stacks;
}

TraceSource read_trace_source(const YamlValue& lengths) {
  constexpr int32_t kMostDraws = 1000;
  const Fields parts = lengths.fields();
  const std::vector<std::string> known{"trace", "columns", "draws", "seed"};
  for (const auto& [name, part] : parts) {
    if (std::ranges::find(known, name) == known.end())
      part.refuse("unknown key '{}' beside `trace`{}", part.key(), suggestion(name, known));
  }
  std::vector<uint64_t> seeds(parts.contains("draws") ? parts.at("draws").count(1, kMostDraws) : 1);
  std::iota(seeds.begin(), seeds.end(), parts.contains("seed") ? parts.at("seed").count(0, 1 << 30) : 1);
  TraceFormat format;
  for (const auto& entry : parts.contains("columns") ? parts.at("columns").fields() : Fields{}) {
    const Column column = entry.second.located([&] { return kColumns.parse(entry.first); });
    format.columns.at(column) = entry.second.text();
  }
  const std::filesystem::path path = parts.at("trace").path();
  return parts.at("trace").located([&] {
    std::ifstream file = open_trace(path);
    return TraceSource{{file, path.string(), format}, seeds};
  });
}

}  // namespace mla
