#include "workloads/models/layer_types.hpp"

#include <algorithm>
#include <array>

namespace mla {
namespace {

struct NamedLayerType {
  std::string_view name;
  Traits trait;  // that a family needs for it
  LayerType type;
};

// Transformers calls state-space layers linear_attention too.
constexpr std::array kLayerTypes = std::to_array<NamedLayerType>({
    {kFullAttention, 0, {}},
    {"attention", 0, {}},
    {kSlidingAttention, 0, {.windowed = true}},
    {"chunked_attention", kChunkedLayers, {}},
    {"indexed_attention", kIndexedLayers, {}},
    {"deepseek_sparse_attention", kIndexedLayers, {}},
    {"sparse_attention", kIndexedLayers, {}},
    {"minimax_m3_sparse", kIndexedLayers, {}},
    {"compressed_sparse_attention", kCompressedLayers, {.windowed = true}},
    {"heavily_compressed_attention", kCompressedLayers, {.windowed = true}},
    {kLinearAttention, kLinearLayers, {.skipped_as = "linear attention"}},
    {kLinearAttention, kStateSpaceLayers, {.skipped_as = "state-space"}},
    {"mamba", kStateSpaceLayers, {.skipped_as = "state-space"}},
    {"mlp", kStateSpaceLayers, {.skipped_as = "feed-forward"}},
    {"moe", kStateSpaceLayers, {.skipped_as = "feed-forward"}},
    {"conv", kConvolutionLayers, {.skipped_as = "convolution"}},
});

}  // namespace

LayerType type_of_layer(const Settings& settings, const Family& family, LayerPlace place) {
  // Qwen's configs carry a window that holds only if it is switched on.
  const bool switched_off = settings.is_off("use_sliding_window");
  if (!settings.is_on("layer_types")) {
    return {.windowed = !switched_off && settings.is_on("sliding_window") &&
                        (family.has_window == nullptr || family.has_window(settings, place))};
  }
  const std::string name = listed_type(settings, place);
  for (const NamedLayerType& known : kLayerTypes) {
    if (known.name == name && (known.trait & family.traits) == known.trait)
      return {known.type.windowed && !switched_off, known.type.skipped_as};
  }
  refuse_unmodelled(settings.path("layer_types"), fmt::format("'{}' layers", name));
}

std::string listed_type(const Settings& settings, LayerPlace place) {
  return settings.item("layer_types", place.index).word("layer_types");
}

void default_layer_types(Settings& settings, const std::function<const char*(LayerPlace)>& type_at) {
  if (settings.is_on("layer_types")) return;
  const int32_t count = layers_in(settings, "num_hidden_layers");
  nlohmann::json types;
  for (int32_t index = 0; index < count; ++index) types.push_back(type_at({index, count}));
  settings.set("layer_types", types);
}

void drop_draft_layers(Settings& settings) {
  if (!settings.has("layer_types") || !settings.has("num_hidden_layers")) return;
  std::vector<std::string> types = settings.words("layer_types");
  types.resize(std::min<size_t>(types.size(), layers_in(settings, "num_hidden_layers")));
  settings.set("layer_types", types);
}

int32_t layers_in(const Settings& settings, const char* name) {
  return settings.count(name, 1, kMostModelLayers);
}

}  // namespace mla
