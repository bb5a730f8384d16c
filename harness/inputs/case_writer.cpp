#include <numeric>

#include "base/files.hpp"
#include "harness/inputs/generated_call.hpp"
#include "harness/inputs/synthetic.hpp"
#include "harness/verify/reference.hpp"

namespace mla {
namespace {

// The reference must be quick too, since the file has every sequence's result.
bool is_small_enough_to_save(const Problem& problem) {
  constexpr double kMostBytes = 8 << 20;
  constexpr double kMostMultiplyAdds = 2e9;
  const mla_geometry& geometry = problem.geometry;
  const double slots =
      static_cast<double>(pages_needed(problem.kv_lens(), geometry.page_size)) * geometry.page_size;
  const double rows = 1.0 * problem.batch * problem.q_len * geometry.heads;
  const double bytes = slots * static_cast<double>(token_bytes(geometry)) +
                       rows * (2 * geometry.qk_dim + 4 * geometry.v_dim + 4) +
                       4.0 * problem.batch * ceil_div(problem.step().kv_capacity, geometry.page_size);
  return bytes <= kMostBytes && problem.multiply_adds() <= kMostMultiplyAdds;
}

class CaseWriter {
 public:
  explicit CaseWriter(const GeneratedCall& call) : call_(call) {}

  std::string content() {
    if (!is_sparse(geometry_) && !is_indexer(geometry_) && is_small_enough_to_save(call_.problem)) {
      add_inputs();
      add_results();
    }
    Json fields = geometry_json(geometry_, Detail::kAll);
    fields["sm_scale"] = call_.problem.sm_scale;
    Json& metadata = header_["__metadata__"];
    for (const auto& [name, value] : fields.items()) metadata[name] = plain_text(value);
    metadata[kGeneratedKey] = json_text(generated_call_json(call_));
    metadata[kTensorsHashKey] = content_hash(data_);

    std::string header = json_text(header_);
    header.resize(round_up(header.size(), sizeof(uint64_t)), ' ');
    const uint64_t length = header.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data_;
  }

 private:
  void add(const std::string& name, const char* dtype, int64_t element_bytes,
           const std::vector<int64_t>& shape, const void* values) {
    const size_t begin = data_.size();
    data_.append(static_cast<const char*>(values),
                 std::accumulate(shape.begin(), shape.end(), element_bytes, std::multiplies()));
    header_[name] = {{"dtype", dtype}, {"shape", shape}, {"data_offsets", {begin, data_.size()}}};
  }

  void add_cache(const std::string& name, const CacheSide& side) {
    const std::vector<int64_t> rows{pages_needed(call_.problem.kv_lens(), geometry_.page_size),
                                    geometry_.page_size, geometry_.kv_heads};
    const auto rows_of = [&](int64_t width) { return std::vector{rows[0], rows[1], rows[2], width}; };
    const Format format = format_of(side.format.codec);
    const int64_t code_bytes = ceil_div(format.key_bits, 8);
    add(name, format.file_type, code_bytes, rows_of(side.format.bytes() / code_bytes), side.codes.data);
    const std::string scales = name + "_scale";
    if (side.format.scaling == Scaling::kPerTensor)
      add(scales, "F32", 4, {geometry_.head_scales != 0 ? rows[2] : 1}, side.scales.data);
    if (side.format.scaling == Scaling::kPerToken) add(scales, "F32", 4, rows, side.scales.data);
    if (side.format.scaling == Scaling::kPerBlock)
      add(scales, "U8", 1, rows_of(side.format.scale_bytes()), side.scales.data);
  }

  // The CPU generates the same bits as any device.
  void add_inputs() {
    const Problem& problem = call_.problem;
    const std::unique_ptr<Device> cpu = open_device(MLA_BACKEND_CPU, 0);
    Operands operands(*cpu, problem, 1);
    operands.generate(*make_probes(*cpu), problem, call_.seed);
    const mla_sequences& sequences = operands.sequences();
    const mla_tensors tensors = operands.tensors(0, call_.kind);
    add("qo_indptr", "I32", 4, {problem.batch + 1}, sequences.qo_indptr);
    add("kv_lens", "I32", 4, {problem.batch}, sequences.kv_lens);
    add("block_table", "I32", 4, {problem.batch, sequences.table_width}, sequences.page_ids);
    add("q", std::array{"BF16", "F16", "F8_E4M3"}.at(geometry_.q_dtype), query_bytes(geometry_),
        {tokens_, geometry_.heads, geometry_.qk_dim}, tensors.q.data);
    if (geometry_.sinks != 0) add("sinks", "F32", 4, {geometry_.heads}, tensors.sinks);
    if (tensors.q_scale != nullptr) add("q_scale", "F32", 4, {1}, tensors.q_scale);
    if (sequences.global_lens != nullptr)
      add("global_lens", "I32", 4, {problem.batch}, sequences.global_lens);
    if (geometry_.index_block > 0)
      add("blocks", "I32", 4, {tokens_, std::max(geometry_.index_lists, 1), tensors.lists.width},
          tensors.lists.indices);
    add_cache("k", cache_side(geometry_, tensors, Side::kKey));
    if (geometry_.op == MLA_OP_GQA) add_cache("v", cache_side(geometry_, tensors, Side::kValue));
  }

  void add_results() {
    std::vector<int32_t> all(call_.problem.batch);
    std::iota(all.begin(), all.end(), 0);
    const auto [out, lse, rankings] = expected_of(call_.problem, call_.seed, all, call_.kind);
    add("out", "F32", 4, {tokens_, geometry_.heads, geometry_.v_dim},
        std::vector<float>(out.begin(), out.end()).data());
    add("lse", "F32", 4, {tokens_, geometry_.heads}, std::vector<float>(lse.begin(), lse.end()).data());
  }

  const GeneratedCall& call_;
  const mla_geometry& geometry_ = call_.problem.geometry;
  int64_t tokens_ = int64_t{call_.problem.batch} * call_.problem.q_len;
  Json header_ = Json::object();
  std::string data_;
};

}  // namespace

std::string case_file_of(const GeneratedCall& call) { return CaseWriter(call).content(); }

}  // namespace mla
