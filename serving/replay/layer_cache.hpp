// One kind of layer's paged cache on a device, with Q and the output.
//
// A page's tokens are copied from a stock of random rows, at a place that its author and position fix. The
// reference finds a sequence's rows in the same way, without its block table, so a page that was wrongly
// shared, freed or left unwritten gives a wrong result.
#pragma once

#include "harness/inputs/operands.hpp"
#include "harness/verify/judge.hpp"
#include "serving/engine.hpp"
#include "workloads/models/stack.hpp"

namespace mla::serving {

class LayerCache {
 public:
  // Copy 0 holds the requests' tokens. The others stand for further layers, and hold any rows of the stock.
  LayerCache(Device& device, Probes& probes, const Traffic& traffic, const LayerKind& kind,
             const EngineOptions& limits, int copies);

  void write(const Running& sequence, std::span<const int32_t> positions) const;

  int copies() const { return copies_; }
  mla_tensors tensors(int copy) const;
  std::vector<Span> spans_of(std::span<const int32_t> pages, int copy) const;

  void poison_outputs() const { rows_.poison_outputs(); }
  // Of the latest run on copy 0 after `poison_outputs`: that all rows were written, and the given ones
  // rightly.
  Verdict verify(const Batch& batch, const std::vector<int32_t>& sampled);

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

  Device& device_;
  const Traffic& traffic_;
  mla_geometry geometry_;
  int copies_;
  Operands stock_;
  Operands rows_;  // only its Q and outputs are used
  std::vector<Plane> planes_;
  std::vector<uint16_t> queries_;
  Case reference_;  // the stock on the host, as pages of one token
};

}  // namespace mla::serving
