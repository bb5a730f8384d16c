#include "kernels/cpu/quantise/quantise.hpp"

#include <array>

#include "kernels/common/token_lists.hpp"
#include "kernels/cpu/quantise/rows.hpp"

namespace mla::cpu {
namespace {

// A decode step's few rows are done before other threads would wake.
bool worth_threads(int64_t values) { return values > (1 << 16); }

void encode_halves(const RowFormat& format, int dtype, const uint16_t* source, float scale, uint8_t* codes,
                   uint8_t* scales) {
  const auto read = [&](ptrdiff_t block, float* values) {
    for (int i = 0; i < kBlock; ++i) values[i] = decode_half(dtype, source[block * kBlock + i]);
  };
  encode_row(format, read, scale, 0, format.blocks(), codes, scales);
}

float largest_magnitude(const mla_quantise_args& args) {
  uint32_t largest = 0;
#pragma omp parallel for reduction(max : largest) if (worth_threads(args.rows * args.dim))
  for (int64_t row = 0; row < args.rows; ++row) {
    if (slot_of_row(args, row) < 0) continue;
    const uint16_t* source = source_row(args, row);
    for (int column = 0; column < args.dim; ++column)
      largest = greater(largest, finite_magnitude_bits(decode_half(args.source_dtype, source[column])));
  }
  return float_of(largest);
}

void pack_rows(const mla_quantise_args& args) {
  const mla_slots scales = packed_scale_slots(args);
#pragma omp parallel for if (worth_threads(args.rows * args.dim))
  for (int64_t row = 0; row < args.rows; ++row) {
    const int64_t slot = slot_of_row(args, row);
    if (slot < 0) continue;
    std::array<float, packing_of(MLA_KV_FP8_DSV32).dim> values{};
    const uint16_t* source = source_row(args, row);
    for (int column = 0; column < args.dim; ++column)
      values[column] = decode_half(args.source_dtype, source[column]);
    encode_packed_row(args.kv_format, packed_scales_of(args), values.data(),
                      destination_row(args.codes, args.page_size, slot),
                      destination_row(scales, args.page_size, slot));
  }
}

}  // namespace

void quantise_rows(const mla_quantise_args& args) {
  if (format_of(args.kv_format).scaling == Scaling::kPacked) return args.rows > 0 ? pack_rows(args) : void();
  const bool per_tensor = format_of(args.kv_format).scaling == Scaling::kPerTensor;
  if (args.find_scale != 0) *args.scale = tensor_scale(args.kv_format, largest_magnitude(args));
  const float scale = per_tensor ? *args.scale : 1;
#pragma omp parallel for if (worth_threads(args.rows * args.dim))
  for (int64_t row = 0; row < args.rows; ++row) {
    const int64_t slot = slot_of_row(args, row);
    if (slot < 0) continue;
    encode_halves(row_format(args.kv_format, Side::kKey, args.dim), args.source_dtype, source_row(args, row),
                  scale, destination_row(args.codes, args.page_size, slot),
                  per_tensor ? nullptr : destination_row(args.block_scales, args.page_size, slot));
  }
}

void append_tokens(const mla_append_args& args) {
#pragma omp parallel for if (worth_threads(appended_rows(args) * args.qk_dim))
  for (int64_t index = 0; index < appended_rows(args); ++index) {
    const AppendedRow row = appended_row(args, index);
    if (row.source == nullptr) continue;
    const float scale = row.format.scaling == Scaling::kPerTensor ? *row.scale : 1;
    encode_halves(row.format, args.source_dtype, row.source, scale, row.codes,
                  reinterpret_cast<uint8_t*>(row.scale));
  }
}

}  // namespace mla::cpu
