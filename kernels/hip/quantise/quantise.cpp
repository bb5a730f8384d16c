#include <algorithm>

#include "kernels/cpu/quantise/rows.hpp"
#include "kernels/hip/card_at.hpp"
#include "kernels/hip/families.hpp"
#include "kernels/hip/quantise/arguments.hpp"

namespace mla::hip {

const void* rows_image(int arch);

namespace {

Module& rows_module() {
  static Module module(rows_image);
  return module;
}

// A thread for each block, up to a limit.
int32_t groups_for(int64_t blocks, int64_t most = 4096) {
  return static_cast<int32_t>(std::clamp<int64_t>(ceil_div<int64_t>(blocks, kGroupThreads), 1, most));
}

// A wave for each row.
void enqueue_packing(Card card, const mla_quantise_args& args, void* stream) {
  if (args.rows == 0) return;
  const PackArguments arguments{args, packed_scale_slots(args), groups_for(64 * args.rows)};
  rows_module().launch(card, "quantise_pack", arguments.groups, arguments, stream);
}

}  // namespace

void enqueue_quantise(const mla_quantise_args& args, void* stream) {
  const Card card = card_at(args.device_index);
  if (format_of(args.kv_format).scaling == Scaling::kPacked) return enqueue_packing(card, args, stream);
  const int64_t blocks = args.rows * (args.dim / kBlock);
  const QuantiseArguments arguments{args, groups_for(blocks, MLA_QUANTISE_SCRATCH_BYTES / sizeof(float)),
                                    groups_for(blocks)};
  if (args.find_scale != 0)
    rows_module().launch(card, "quantise_search", arguments.searchers, arguments, stream);
  rows_module().launch(card, "quantise_encode", arguments.encoders, arguments, stream);
}

void enqueue_append(const mla_append_args& args, void* stream) {
  const int blocks = std::max(args.qk_dim, args.v_dim) / kBlock;
  const AppendArguments arguments{args, blocks, groups_for(appended_rows(args) * blocks)};
  rows_module().launch(card_at(args.device_index), "append_encode", arguments.groups, arguments, stream);
}

void load_padding(int device_index) { rows_module().function(card_at(device_index), "clear_padding"); }

void enqueue_padding(int device_index, const Padding& padding, void* stream) {
  constexpr int64_t kHeadThreads = 64;
  const PaddingArguments arguments{padding, groups_for(kHeadThreads * padding.rows * padding.heads, 256)};
  rows_module().launch(card_at(device_index), "clear_padding", arguments.groups, arguments, stream);
}

}  // namespace mla::hip
