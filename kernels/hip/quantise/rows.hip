// mla_quantise, mla_append and the clearing of padded rows. The codecs are the portable ones, so that both
// targets write both kinds of fp8, and give the CPU's bits.
#include "kernels/cpu/quantise/rows.hpp"
#include "kernels/hip/device/numbers.hpp"
#include "kernels/hip/quantise/arguments.hpp"

namespace mla::hip::MLA_GFX {

// The threads of the grid share out `count` items.
template <typename Visit>
MLA_DEVICE void for_each_item(int groups, int64_t count, Visit visit) {
  for (int64_t item = group_index() * kThreads + thread_index(); item < count; item += groups * kThreads)
    visit(item);
}

MLA_DEVICE void read_block(int dtype, const uint16_t* source, float* values) {
  MLA_UNROLL
  for (int i = 0; i < kBlock; i += 8) {
    const auto words = load<Words4>(source + i);
    MLA_UNROLL
    for (int j = 0; j < 8; ++j) values[i + j] = decode_half(dtype, words[j / 2] >> j % 2 * 16);
  }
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
MLA_KERNEL(quantise_encode, QuantiseArguments, encode_rows)

}  // namespace mla::hip::MLA_GFX
