#pragma once

#include "harness/inputs/operands.hpp"
#include "harness/verify/judge.hpp"
#include "serving/engine.hpp"
#include "workloads/models/stack.hpp"

namespace mla::serving {

// One kind of layer's caches on a device, with Q and the outputs. Each copy of the caches stands for a layer.
class LayerData {
 public:
  virtual ~LayerData() = default;

  // The pages at these places of the sequence are new.
  virtual void write(const Running& sequence, std::span<const int32_t> positions) const = 0;
  // Comes before a step's calls.
  virtual void draw_lists_for(const Batch& batch) = 0;

  const mla_geometry& geometry() const { return kind_.geometry; }
  int copies() const { return copies_; }
  virtual mla_tensors tensors(int copy) const = 0;
  virtual std::vector<Span> spans_of(std::span<const int32_t> pages, int copy) const = 0;

  void poison_outputs() const { rows_.poison_outputs(); }
  // Of the latest run on copy 0 after `poison_outputs`: that all rows were written, and the given ones
  // rightly.
  Verdict verify(const Batch& batch, const std::vector<int32_t>& sampled);

 protected:
  LayerData(Device& device, Probes& probes, const LayerKind& kind, int32_t max_batch, int copies);

  // Of one sequence. `reference_` has its Q and its length by then.
  virtual Expected expected_for(const Running& sequence, int32_t index) = 0;

  // With Q, the sinks, the weights and the outputs set.
  mla_tensors with_rows(mla_tensors tensors) const;

  // The step as the tuner would describe it, whose lists are drawn as the tuner's are.
  Problem problem_of(const Batch& batch) const;
  void upload_lists(Buffer& buffer, const std::vector<int32_t>& entries) const;

  Device& device_;
  LayerKind kind_;
  Case reference_;

 private:
  int copies_;
  Problem rows_problem_;
  Operands rows_;
  std::vector<uint8_t> queries_;
};

std::unique_ptr<LayerData> make_layer_data(Device& device, Probes& probes, const Traffic& traffic,
                                           const LayerKind& kind, const EngineOptions& limits, int copies);

}  // namespace mla::serving
