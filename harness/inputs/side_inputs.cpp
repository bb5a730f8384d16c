#include "harness/inputs/side_inputs.hpp"

#include "harness/inputs/synthetic.hpp"

namespace mla {
namespace {

template <typename T>
Buffer buffer_if_any(Device& device, const std::vector<T>& values) {
  return values.empty() ? Buffer() : Buffer(device, values);
}

Case side_inputs_of(const Problem& problem) {
  const mla_geometry& geometry = problem.geometry;
  Case data{.geometry = geometry, .sinks = sink_logits(problem), .q_scale = kQueryScale};
  if (geometry.index_block > 0) data.blocks = draw_blocks(problem);
  for (int sequence = 0; const int32_t length : problem.kv_lens()) {
    if (geometry.cp_size > 1) data.global_lens.push_back(RankShare::of(geometry).usual_global_len(length));
    if (is_indexer(geometry))
      std::ranges::copy(indexer_weights(problem, sequence++), std::back_inserter(data.weights));
  }
  return data;
}

}  // namespace

SideInputs::SideInputs(Device& device, const Case& data)
    : sinks_(buffer_if_any(device, data.sinks)),
      global_lens_(buffer_if_any(device, data.global_lens)),
      weights_(buffer_if_any(device, data.weights)),
      blocks_(buffer_if_any(device, data.blocks.blocks)),
      block_width_(data.blocks.width),
      block_lists_(std::max(data.geometry.index_lists, 1)) {
  if (data.geometry.q_dtype == MLA_DTYPE_FP8 && !is_indexer(data.geometry))
    q_scale_ = Buffer(device, std::vector{data.q_scale});
}

SideInputs::SideInputs(Device& device, const Problem& problem)
    : SideInputs(device, side_inputs_of(problem)) {}

void SideInputs::describe(mla_tensors& tensors) const {
  tensors.sinks = sinks_.data<float>();
  tensors.q_scale = q_scale_.data<float>();
  tensors.weights = weights_.data<float>();
  if (block_width_ > 0) BlockLists{block_width_, {}}.describe(blocks_.data<int32_t>(), block_lists_, tensors);
}

void SideInputs::add_spans(std::vector<Span>& spans) const {
  for (const Buffer* buffer : {&sinks_, &q_scale_, &global_lens_, &weights_, &blocks_}) {
    if (buffer->bytes() > 0) spans.push_back({buffer->data(), buffer->bytes()});
  }
}

}  // namespace mla
