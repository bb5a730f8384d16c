// The caches of a sparse layer or of an indexer. Their pages repeat a small stock, and never change. A step's
// lists name the sequences' own pages, so memory is read as an engine would read it.
#pragma once

#include "serving/replay/layer_data.hpp"

namespace mla::serving {

class StockedPages final : public LayerData {
 public:
  StockedPages(Device& device, Probes& probes, const LayerKind& kind, const EngineOptions& limits,
               int copies);

  void write(const Running& /*sequence*/, std::span<const int32_t> /*positions*/) const override {}
  void draw_lists_for(const Batch& batch) override;
  mla_tensors tensors(int copy) const override;
  // A step reads little of a page, so none is worth fetching ahead.
  std::vector<Span> spans_of(std::span<const int32_t> /*pages*/, int /*copy*/) const override { return {}; }

 private:
  struct Cache {
    StoredCache stock;  // with the latest step's lists
    size_t copy_bytes;
    Buffer memory;
    Buffer scale;
    Buffer lists = {};
  };

  void add_cache(Probes& probes, int index);
  Expected expected_for(const Running& sequence, int32_t index) override;

  int32_t pages_;
  std::vector<Cache> caches_;
};

}  // namespace mla::serving
