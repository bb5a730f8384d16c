#include "serving/replay/layer_data.hpp"

#include "harness/inputs/synthetic.hpp"
#include "serving/replay/layer_cache.hpp"
#include "serving/replay/stocked_pages.hpp"

namespace mla::serving {
namespace {

Problem rows_problem(const LayerKind& kind, int32_t max_batch) {
  Problem problem = kind.problem(max_batch, 1);
  problem.geometry.page_size = is_indexer(kind.geometry) ? 4 : 1;  // An indexer's scales fill 16 bytes.
  return problem;
}

}  // namespace

LayerData::LayerData(Device& device, Probes& probes, const LayerKind& kind, int32_t max_batch, int copies)
    : device_(device),
      kind_(kind),
      reference_{
          .geometry = kind.geometry, .sm_scale = static_cast<float>(kind.sm_scale), .qo_indptr = {0, 1}},
      copies_(copies),
      rows_problem_(rows_problem(kind, max_batch)),
      rows_(device, rows_problem_, 1),
      queries_(int64_t{max_batch} * kind.geometry.heads * kind.geometry.qk_dim * query_bytes(kind.geometry)) {
  rows_.generate(probes, rows_problem_, 1);
  device.copy(queries_.data(), rows_.tensors().q.data, queries_.size());
  reference_.sinks = sink_logits(rows_problem_);
  if (rows_.tensors().q_scale != nullptr) reference_.q_scale = kQueryScale;
}

mla_tensors LayerData::with_rows(mla_tensors tensors) const {
  const mla_tensors rows = rows_.tensors();
  tensors.q = rows.q;
  tensors.q_scale = rows.q_scale;
  tensors.sinks = rows.sinks;
  tensors.weights = rows.weights;
  tensors.sm_scale = rows.sm_scale;
  tensors.out = rows.out;
  tensors.lse = rows.lse;
  tensors.positions = rows.positions;
  tensors.slots = rows.slots;
  return tensors;
}

Problem LayerData::problem_of(const Batch& batch) const {
  Problem problem = kind_.problem(static_cast<int32_t>(batch.sequences.size()), batch.step().max_kv_len);
  for (const Running& sequence : batch.sequences) problem.each.push_back(sequence.kv_len);
  return problem;
}

void LayerData::upload_lists(Buffer& buffer, const std::vector<int32_t>& entries) const {
  const size_t bytes = entries.size() * sizeof(int32_t);
  if (buffer.bytes() < bytes) buffer = Buffer(device_, 2 * bytes);
  device_.copy(buffer.data(), entries.data(), bytes);
}

Verdict LayerData::verify(const Batch& batch, const std::vector<int32_t>& sampled) {
  const mla_geometry& geometry = kind_.geometry;
  const size_t code_bytes = query_bytes(geometry);
  reference_.q.assign(int64_t{geometry.heads} * geometry.qk_dim, 0);
  Expected expected;
  for (const int32_t index : sampled) {
    const uint8_t* codes = &queries_[index * reference_.q.size() * code_bytes];
    for (uint16_t& code : reference_.q)
      std::memcpy(&code, std::exchange(codes, codes + code_bytes), code_bytes);
    if (is_indexer(geometry)) reference_.weights = indexer_weights(rows_problem_, index);
    reference_.kv_lens = {batch.sequences[index].kv_len};
    const Expected one = expected_for(batch.sequences[index], index);
    std::ranges::copy(one.out, std::back_inserter(expected.out));
    std::ranges::copy(one.lse, std::back_inserter(expected.lse));
    std::ranges::copy(one.rankings, std::back_inserter(expected.rankings));
  }
  Observed observed = rows_.observe(sampled);
  // The rows beyond the batch keep their poison.
  const int64_t token_values =
      is_indexer(geometry) ? 2 * geometry.topk : geometry.heads * (geometry.v_dim + 1);
  observed.not_finite -= (rows_problem_.batch - std::ssize(batch.sequences)) * token_values;
  observed.guards_intact = observed.guards_intact && observed.not_finite >= 0;
  return judge(geometry, observed, expected,
               gate_for(geometry.precision == MLA_PRECISION_FAST, QueryKind::kNormal));
}

std::unique_ptr<LayerData> make_layer_data(Device& device, Probes& probes, const Traffic& traffic,
                                           const LayerKind& kind, const EngineOptions& limits, int copies) {
  if (is_sparse(kind.geometry) || is_indexer(kind.geometry))
    return std::make_unique<StockedPages>(device, probes, kind, limits, copies);
  return std::make_unique<LayerCache>(device, probes, traffic, kind, limits, copies);
}

}  // namespace mla::serving
