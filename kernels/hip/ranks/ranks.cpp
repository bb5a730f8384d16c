#include "base/portable.hpp"
#include "kernels/hip/card_at.hpp"
#include "kernels/hip/families.hpp"
#include "kernels/hip/ranks/arguments.hpp"

namespace mla::hip {

const void* ranks_image(int arch);

void enqueue_merge(const mla_merge_args& args, void* stream) {
  static Module module(ranks_image);
  if (args.tokens == 0) return;
  constexpr int64_t kMostMergers = 1 << 16;
  const int64_t groups =
      lesser(ceil_div<int64_t>(args.tokens * args.heads, kGroupThreads / 64), kMostMergers);
  module.launch(card_at(args.device_index), "merge_ranks", groups,
                RankArguments{args, static_cast<int32_t>(groups)}, stream);
}

}  // namespace mla::hip
