#include "support/cases.hpp"

#include "harness/inputs/synthetic.hpp"
#include "harness/verify/judge.hpp"
#include "harness/verify/reference.hpp"

namespace mla::test {
namespace {

StoredRows store_rows(const CaseSpec& spec, const PageTable& table, Side side) {
  const mla_geometry& geometry = spec.geometry;
  const RowFormat format = row_format(geometry, side);
  const CacheValues& source = side == Side::kKey ? spec.key : spec.value;
  const float scale = side == Side::kKey ? spec.cache_scale : spec.value_scale;
  const int64_t rows = table.pages * geometry.page_size * geometry.kv_heads;
  const uint8_t nan_byte = format_of(geometry.kv_format).nan_byte;
  StoredRows stored{std::vector(rows * format.bytes(), nan_byte), {}, format.scale_bytes()};
  // An odd stride puts rows of scales at every alignment.
  if (format.scaling == Scaling::kPerBlock) stored.scale_row_bytes |= 1;
  stored.scales.assign(std::max<int64_t>(rows * stored.scale_row_bytes, sizeof scale), nan_byte);
  if (format.scaling == Scaling::kPerTensor) std::memcpy(stored.scales.data(), &scale, sizeof scale);

  for (int sequence = 0; sequence < std::ssize(spec.kv_lens); ++sequence) {
    const int q_len = spec.q_lens.empty() ? 1 : spec.q_lens[sequence];
    const int kv_len = spec.kv_lens[sequence];
    for (int position = first_visible(kv_len - q_len, geometry.window); q_len > 0 && position < kv_len;
         ++position) {
      const int64_t page = table.entries[sequence * table.width + position / geometry.page_size];
      const int64_t slot = page * geometry.page_size + position % geometry.page_size;
      for (int kv_head = 0; kv_head < geometry.kv_heads; ++kv_head) {
        const auto read = [&](int block, float* values) {
          const int first = kv_head * format.dim + block * kBlock;
          for (int i = 0; i < kBlock; ++i) values[i] = source(sequence, position, first + i);
        };
        const int64_t row = slot * geometry.kv_heads + kv_head;
        encode_row(format, read, scale, 0, format.blocks(), &stored.codes[row * format.bytes()],
                   &stored.scales[row * stored.scale_row_bytes]);
      }
    }
  }
  return stored;
}

}  // namespace

mla_geometry geometry_of(mla_kv_format format, int page_size, int heads) {
  mla_geometry geometry = default_geometry();
  geometry.kv_format = format;
  geometry.q_dtype = format_of(format).default_q_dtype;
  geometry.page_size = page_size;
  geometry.heads = heads;
  return geometry;
}

mla_geometry gqa_geometry(mla_kv_format format, int heads, int kv_heads, int dim, int page_size) {
  mla_geometry geometry = geometry_of(format, page_size, heads);
  geometry.op = MLA_OP_GQA;
  geometry.kv_heads = kv_heads;
  geometry.qk_dim = geometry.v_dim = dim;
  return geometry;
}

float normal_at(uint64_t seed, uint64_t index) { return normal_quantiles()[mix(seed, index) % kNormalCount]; }

std::function<float(int64_t)> normal_in_quarters(uint64_t seed) {
  return [=](int64_t index) { return std::clamp(std::round(4 * normal_at(seed, index)), -15.0F, 15.0F) / 4; };
}

CaseSpec random_values(const mla_geometry& geometry, std::vector<int32_t> kv_lens, uint64_t seed) {
  const auto normals = [sized = geometry.op == MLA_OP_GQA](uint64_t stream) {
    return [=](int sequence, int position, int column) {
      const uint64_t token = mix(mix(stream, sequence), position);
      return normal_at(token, column) * (sized ? 0.5F + static_cast<float>(token % 4) / 4 : 1);
    };
  };
  return {.geometry = geometry,
          .kv_lens = std::move(kv_lens),
          .cache_scale = 0.02F,
          .value_scale = 0.03F,
          .query = [=](int64_t index) { return normal_at(seed, index); },
          .key = normals(seed),
          .value = normals(~seed)};
}

Case make_case(const CaseSpec& spec) {
  const mla_geometry& geometry = spec.geometry;
  const PageTable table = shuffle_pages(spec.kv_lens, geometry.page_size, 7);
  Case data{.geometry = geometry,
            .sm_scale = spec.sm_scale,
            .qo_indptr = {0},
            .kv_lens = spec.kv_lens,
            .block_table = table.entries};
  data.k = store_rows(spec, table, Side::kKey);
  if (geometry.op == MLA_OP_GQA) data.v = store_rows(spec, table, Side::kValue);
  for (size_t sequence = 0; sequence < spec.kv_lens.size(); ++sequence)
    data.qo_indptr.push_back(data.qo_indptr.back() + (spec.q_lens.empty() ? 1 : spec.q_lens[sequence]));
  for (int64_t i = 0; i < int64_t{data.qo_indptr.back()} * geometry.heads * geometry.qk_dim; ++i) {
    data.q.push_back(encode_half(geometry.q_dtype, spec.query(i)));
  }
  data.expected = expected_of(data);
  return data;
}

Case shared_page_of_ones(const mla_geometry& geometry, int batch, int kv_len) {
  Case data = make_case({.geometry = geometry, .kv_lens = {geometry.page_size}, .key = ones, .value = ones});
  data.block_table.assign(static_cast<size_t>(batch) * ceil_div(kv_len, geometry.page_size),
                          data.block_table[0]);
  data.kv_lens.assign(batch, kv_len);
  for (int token = 2; token <= batch; ++token) data.qo_indptr.push_back(token);
  data.q.resize(data.q.size() * batch);
  data.expected = {std::vector<double>(data.expected.out.size() * batch, 1),
                   std::vector<double>(data.expected.lse.size() * batch, std::log(kv_len))};
  return data;
}

Observed rounded(const Expected& expected) {
  Observed observed;
  for (const double value : expected.out) observed.out.push_back(Bf16::encode(static_cast<float>(value)));
  for (const double lse : expected.lse) observed.lse.push_back(static_cast<float>(lse));
  return observed;
}

double error_of_losing(const Problem& problem, int lost, int kv_head) {
  const mla_geometry& geometry = problem.geometry;
  const Generator generator = make_generator(problem, 9);
  const int blocks = geometry.qk_dim / kBlock;
  ReferenceSequence sequence{problem.kv_len - 1, 1, {}, {}};
  std::array<float, kBlock> values{};
  for (int block = 0; block < geometry.heads * blocks; ++block) {
    generator.query_block(0, 0, block / blocks, block % blocks, values.data());
    sequence.queries.insert(sequence.queries.end(), values.begin(), values.end());
  }
  sequence.read = [&](Side side, int position, int head, double* row) {
    const RowFormat format = row_format(geometry, side);
    std::vector<uint16_t> codes(format.dim);
    generator.encode(side, {0, problem.kv_len, position < lost ? position : position + 1, head}, 0,
                     format.blocks(), reinterpret_cast<uint8_t*>(codes.data()), nullptr);
    std::ranges::transform(codes, row, Bf16::decode);
  };
  Expected without;
  attend_in_fp64(geometry, problem.sm_scale, sequence, without);
  const Expected expected = expected_of(problem, 9, {0}, QueryKind::kNormal);
  for (size_t i = 0; i < expected.out.size(); ++i) {
    if (static_cast<int>(i) / geometry.v_dim / group_size(geometry) != kv_head)
      without.out[i] = expected.out[i];
  }
  return judge(geometry, rounded(without), expected, kExactGate).rel_error;
}

}  // namespace mla::test
