// mla_quantise, mla_append and the clearing of padded rows. The codecs are the portable ones, so that both
// targets write both kinds of fp8, and give the CPU's bits.
#include "kernels/cpu/quantise/rows.hpp"
#include "kernels/formats/packed.hpp"
#include "kernels/hip/device/numbers.hpp"
#include "kernels/hip/quantise/arguments.hpp"

namespace mla::hip::MLA_GFX {

// The threads of the grid share out `count` items.
template <typename Visit>
MLA_DEVICE void for_each_item(int groups, int64_t count, Visit visit) {
  for (int64_t item = group_index() * kThreads + thread_index(); item < count; item += groups * kThreads)
    visit(item);
}

MLA_DEVICE void read_eight(int dtype, const uint16_t* source, float* values) {
  const auto words = load<Words4>(source);
  MLA_UNROLL
  for (int i = 0; i < 8; ++i) values[i] = decode_half(dtype, words[i / 2] >> i % 2 * 16);
}

MLA_DEVICE void read_block(int dtype, const uint16_t* source, float* values) {
  MLA_UNROLL
  for (int i = 0; i < kBlock; i += 8) read_eight(dtype, source + i, values + i);
}

MLA_DEVICE void encode_halves(const RowFormat& format, int dtype, const uint16_t* source, float scale,
                              int block, uint8_t* codes, uint8_t* scales) {
  const auto read = [&](int index, float* values) { read_block(dtype, source + index * kBlock, values); };
  encode_row(format, read, scale, block, block + 1, codes, scales);
}

// Each workgroup leaves its largest magnitude in the scratch.
MLA_DEVICE void find_largest(const QuantiseArguments& args) {
  const mla_quantise_args& job = args.job;
  const int blocks = job.dim / kBlock;
  uint32_t largest = 0;
  for_each_item(args.searchers, job.rows * blocks, [&](int64_t item) {
    if (slot_of_row(job, item / blocks) < 0) return;
    float values[kBlock];
    read_block(job.source_dtype, source_row(job, item / blocks) + item % blocks * kBlock, values);
    for (const float value : values) largest = greater(largest, finite_magnitude_bits(value));
  });
  const float amax = reduce_group(float_of(largest), maximum);
  if (thread_index() == 0) static_cast<float*>(job.scratch)[group_index()] = amax;
}

MLA_DEVICE float tensor_scale_of(const QuantiseArguments& args) {
  const mla_quantise_args& job = args.job;
  if (job.find_scale == 0) return *job.scale;
  float amax = 0;
  for (int i = thread_index(); i < args.searchers; i += kThreads)
    amax = maximum(amax, static_cast<float*>(job.scratch)[i]);
  const float scale = tensor_scale(job.kv_format, reduce_group(amax, maximum));
  if (group_index() == 0 && thread_index() == 0) *job.scale = scale;
  return scale;
}

MLA_DEVICE void encode_rows(const QuantiseArguments& args) {
  const mla_quantise_args& job = args.job;
  const RowFormat format = row_format(job.kv_format, Side::kKey, job.dim);
  const bool per_tensor = format.scaling == Scaling::kPerTensor;
  const float scale = per_tensor ? tensor_scale_of(args) : 1;
  for_each_item(args.encoders, job.rows * format.blocks(), [&](int64_t item) {
    const int64_t row = item / format.blocks();
    const int64_t slot = slot_of_row(job, row);
    if (slot < 0) return;
    encode_halves(format, job.source_dtype, source_row(job, row), scale,
                  static_cast<int>(item % format.blocks()), destination_row(job.codes, job.page_size, slot),
                  per_tensor ? nullptr : destination_row(job.block_scales, job.page_size, slot));
  });
}

// encode_packed_row() for a wave. A lane has eight of the first 512 values, and finds their scale with the
// other lanes of their group. In fp8_dsv4 the last of those groups is the tail, whose scale is the pad byte.
// Lanes beyond a shorter row repeat its last values, and write nothing.
MLA_DEVICE void pack_row(const mla_quantise_args& job, const uint16_t* source, uint8_t* row,
                         uint8_t* scales) {
  const Packing packing = packing_of(job.kv_format);
  const int column = 8 * (thread_index() % kLanes);
  float values[8];
  read_eight(job.source_dtype, source + lesser(column, packing.dim - 8), values);
  uint32_t largest = 0;
  for (const float value : values) largest = greater(largest, finite_magnitude_bits(value));
  for (int mask = 1; mask < packing.group / 8; mask *= 2)
    largest = greater(largest, bits_of(shuffle_xor(float_of(largest), mask)));
  const float scale = choose_packed_scale(job.kv_format, packed_scales_of(job), float_of(largest));

  Words2 codes = {};
  MLA_UNROLL
  for (int i = 0; i < 8; ++i) {
    const float scaled = packed_quotient(job.kv_format, values[i], scale);
    codes[i / 4] |= uint32_t{Fp8::encode(scaled)} << i % 4 * 8;
  }
  const bool is_scaled = column < packing.scaled_values();
  if (is_scaled) store(row + column, codes);
  if (const int group = column / packing.group; column == group * packing.group) {
    if (is_scaled || job.kv_format == MLA_KV_FP8_DSV4)
      set_packed_scale(job.kv_format, scales, group, is_scaled ? scale : 0);
  }

  if (column >= packing.tail) return;
  read_eight(job.source_dtype, source + packing.scaled_values() + column, values);
  Words4 tail = {};
  MLA_UNROLL
  for (int i = 0; i < 8; ++i) tail[i / 2] |= uint32_t{Bf16::encode(values[i])} << i % 2 * 16;
  store(row + packing.tail_offset() + 2 * column, tail);
}

MLA_DEVICE void pack_rows(const PackArguments& args) {
  const mla_quantise_args& job = args.job;
  for_each_item(args.groups, job.rows * kLanes, [&](int64_t item) {
    const int64_t slot = slot_of_row(job, item / kLanes);
    if (slot < 0) return;
    pack_row(job, source_row(job, item / kLanes), destination_row(job.codes, job.page_size, slot),
             destination_row(args.scales, job.page_size, slot));
  });
}

MLA_DEVICE void encode_tokens(const AppendArguments& args) {
  for_each_item(args.groups, appended_rows(args.job) * args.blocks, [&](int64_t item) {
    const AppendedRow row = appended_row(args.job, item / args.blocks);
    const auto block = static_cast<int>(item % args.blocks);
    if (row.source == nullptr || block >= row.format.blocks()) return;
    const float scale = row.format.scaling == Scaling::kPerTensor ? *row.scale : 1;
    encode_halves(row.format, args.job.source_dtype, row.source, scale, block, row.codes,
                  reinterpret_cast<uint8_t*>(row.scale));
  });
}

MLA_DEVICE void clear_rows(const PaddingArguments& args) {
  args.padding.clear(group_index() * kWaves + wave_index(), args.groups * kWaves, thread_index() % kLanes,
                     kLanes);
}

MLA_KERNEL(clear_padding, PaddingArguments, clear_rows)
MLA_KERNEL(append_encode, AppendArguments, encode_tokens)
MLA_KERNEL(quantise_search, QuantiseArguments, find_largest)
MLA_KERNEL(quantise_pack, PackArguments, pack_rows)
MLA_KERNEL(quantise_encode, QuantiseArguments, encode_rows)

}  // namespace mla::hip::MLA_GFX
