// A config's `layer_types`, which says what each layer is.
#pragma once

#include <functional>

#include "workloads/models/family.hpp"

namespace mla {

inline constexpr const char* kFullAttention = "full_attention";
inline constexpr const char* kSlidingAttention = "sliding_attention";
inline constexpr const char* kLinearAttention = "linear_attention";

struct LayerType {
  bool windowed = false;
  std::string_view skipped_as = {};  // what it is, if not softmax attention
};

// By the list, or else by the family's pattern of windows. Rejects a type that the family does not have.
LayerType type_of_layer(const Settings& settings, const Family& family, LayerPlace place);

std::string listed_type(const Settings& settings, LayerPlace place);

// Writes the list, unless the config has one.
void default_layer_types(Settings& settings, const std::function<const char*(LayerPlace)>& type_at);

// For a family whose list goes on with the layers that draft tokens.
void drop_draft_layers(Settings& settings);

int32_t layers_in(const Settings& settings, const char* name);

}  // namespace mla
