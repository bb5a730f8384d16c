// What each family of models makes of its config. A config of any other family is not read.
#pragma once

#include "workloads/models/settings.hpp"
#include "workloads/models/stack.hpp"

namespace mla {

struct LayerPlace {
  int32_t index;
  int32_t count;          // of all layers
  bool windowed = false;  // not yet known to `Family::has_window`
};

// What a family's rules read beyond plain MLA and GQA. In any other family, a sign of it is refused.
using Traits = uint32_t;
inline constexpr Traits kLinearLayers = 1U << 0U;
inline constexpr Traits kStateSpaceLayers = 1U << 1U;
inline constexpr Traits kConvolutionLayers = 1U << 2U;
inline constexpr Traits kSinkLogits = 1U << 3U;
inline constexpr Traits kChunkedLayers = 1U << 4U;
inline constexpr Traits kIndexedLayers = 1U << 5U;
inline constexpr Traits kCompressedLayers = 1U << 6U;

struct Family {
  std::string_view types;  // values of model_type, between spaces
  // What the family's code takes for a field that the config leaves out.
  std::vector<std::pair<const char*, double>> defaults = {};
  // Which layers have the window where `layer_types` does not say. By default all do.
  bool (*has_window)(const Settings&, LayerPlace) = nullptr;
  // These restate the family's own fields as the usual ones: once, and then for each layer.
  void (*restate)(Settings&) = nullptr;
  void (*restate_layer)(Settings&, LayerPlace) = nullptr;
  bool latent = false;
  Traits traits = 0;
  // Adds to a layer what the usual fields do not say, such as sinks and lists.
  void (*finish_layer)(const Settings&, LayerPlace, LayerKind&) = nullptr;
};

const std::vector<Family>& hybrid_families();
const std::vector<Family>& sparse_families();

// Of a layer that chooses its own lists. Nothing where op indexer does not describe how.
std::optional<LayerKind> indexer_of(const Settings& settings, LayerPlace place, const LayerKind& layer);

const Family* family_named(const std::string& type);  // null if it is not read

// The layers that a family's code builds from these settings, in bf16 on pages of 64.
Stack read_layers(Settings settings, const Family& family);

// For a family whose softmax scale ignores the RoPE's.
void without_yarn_gain(Settings& settings);

// Rejects a type, or a field, that stands for attention which no geometry describes, or which is
// not among these traits.
void refuse_unmodelled_type(const std::string& type, Traits traits);
void refuse_unmodelled_fields(const Settings& settings, Traits traits);
[[noreturn]] void refuse_unmodelled(const std::string& evidence, std::string_view kind);

// Whether the type, or the multimodal model whose text half it is, is among these.
bool lists_type(std::string_view types, const std::string& type);

}  // namespace mla
