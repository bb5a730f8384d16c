#pragma once

#include <map>
#include <optional>
#include <vector>

#include "spec/problem.hpp"

namespace mla {

inline constexpr int32_t kMostModelLayers = 1024;

// The layers of a model that attend alike.
struct LayerKind {
  mla_geometry geometry = default_geometry();
  double sm_scale = 1.0 / 24;
  int32_t layers = 1;
  int32_t cached_layers = 1;         // the others read the cache of an earlier layer
  int32_t shared_second_caches = 0;  // layers that read the second cache of an earlier one
  int32_t indexers = 0;              // layers that choose their own lists

  bool operator==(const LayerKind&) const = default;

  Problem problem(int32_t batch, int32_t kv_len) const {
    return {.geometry = geometry, .sm_scale = sm_scale, .batch = batch, .kv_len = kv_len};
  }
};

// What the user chooses of a model's cache and queries. The checkpoint decides the types that are left open.
struct Storage {
  std::optional<int32_t> kv_format;
  std::optional<int32_t> q_dtype;
  int32_t page_size = default_geometry().page_size;
  int32_t precision = MLA_PRECISION_EXACT;
};

// The attention that one GPU computes for each token of a model.
struct Stack {
  std::vector<LayerKind> kinds;                 // Indexers come last.
  bool counted = false;                         // without a count of layers, each kind stands for one
  int32_t tp = 1;                               // the GPUs that share the model
  int32_t max_context = 0;                      // 0 if unknown
  std::optional<int32_t> dtype = {};            // that the checkpoint states
  std::optional<int32_t> cache_format = {};     // to which the checkpoint quantises its cache
  std::map<std::string, int32_t> skipped = {};  // the layers that are not softmax attention, by their kind
  int32_t other_indexers = 0;                   // of a kind that op indexer does not describe

  bool operator==(const Stack&) const = default;

  int32_t layers() const;  // without the indexers
  std::string text() const;
  // What the model has beside `kinds`, such as "45 linear attention layers and 15 indexers"; empty if
  // nothing.
  std::string left_out() const;

  // These return the changed stack, and reject what cannot be.
  Stack divided(int32_t ways) const;
  Stack with_layers(int32_t count) const;
  Stack stored_as(const Storage& storage) const;
};

}  // namespace mla
