// The cache of a layer that reads it through the block table.
//
// A page's tokens are copied from a stock of random rows, at a place that its author and position fix. The
// reference finds a sequence's rows in the same way, without its block table, so a page that was wrongly
// shared, freed or left unwritten gives a wrong result.
#pragma once

#include "serving/replay/layer_data.hpp"

namespace mla::serving {

class LayerCache final : public LayerData {
 public:
  // Copy 0 holds the requests' tokens. The others stand for further layers, and hold any rows of the stock.
  LayerCache(Device& device, Probes& probes, const Traffic& traffic, const LayerKind& kind,
             const EngineOptions& limits, int copies);

  void write(const Running& sequence, std::span<const int32_t> positions) const override;
  void draw_lists_for(const Batch& batch) override;
  mla_tensors tensors(int copy) const override;
  std::vector<Span> spans_of(std::span<const int32_t> pages, int copy) const override;

 private:
  // K, V or their scales.
  struct Plane {
    mla_pages mla_tensors::*tensor;
    const std::byte* stock;
    int64_t token_bytes;
    size_t copy_bytes;
    Buffer memory;
  };

  void add_plane(mla_pages mla_tensors::*tensor, std::vector<uint8_t>& on_host, int32_t pages);
  int64_t stock_row(uint32_t request, int64_t position) const;
  Expected expected_for(const Running& sequence, int32_t index) override;

  const Traffic& traffic_;
  mla_geometry geometry_;
  Operands stock_;  // `reference_` has it too, as pages of one token.
  std::vector<Plane> planes_;
  BlockLists blocks_;  // of the latest step
  Buffer stored_blocks_;
};

}  // namespace mla::serving
