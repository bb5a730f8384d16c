#include <array>
#include <cmath>

#include "dispatch/api/boundary.hpp"
#include "dispatch/api/checks.hpp"
#include "kernels/cuda/common/ranks.hpp"
#include "kernels/formats/format.hpp"
#include "kernels/hip/families.hpp"
#include "spec/names.hpp"

using namespace mla;
using namespace mla::api;

namespace {

void check_merge(const mla_merge_args& args) {
  if (!kBackends.has(args.backend)) reject("backend has the unknown value {}", args.backend);
  check_range("dtype", args.dtype, MLA_DTYPE_BF16, MLA_DTYPE_FP16);
  check_range("ranks", args.ranks, 1, kMaxRanks);
  check_range("heads", args.heads, 1, kMaxHeads);
  check_range("v_dim", args.v_dim, 1, kMaxDim);
  check_range("tokens", args.tokens, 0, int64_t{kMaxBatch} * MLA_MAX_Q_LEN);
  if (args.tokens == 0) return;
  check_pointer("outs", args.outs, sizeof(uint16_t));
  check_pointer("lses", args.lses, sizeof(float));
  check_pointer("out", args.out, sizeof(uint16_t));
  if (args.sinks != nullptr) check_pointer("sinks", args.sinks, sizeof(float));
  if (args.lse != nullptr) check_pointer("lse", args.lse, sizeof(float));
}

void merge_row(const mla_merge_args& args, int64_t row) {
  const int64_t rows = args.tokens * args.heads;
  float peak = -INFINITY;
  for (int rank = 0; rank < args.ranks; ++rank) peak = std::max(peak, args.lses[rank * rows + row]);
  std::array<float, kMaxDim> sums;
  std::fill_n(sums.begin(), args.v_dim, 0.0F);
  float total = 0;
  for (int rank = 0; rank < args.ranks; ++rank) {
    const float lse = args.lses[rank * rows + row];
    if (lse == -INFINITY) continue;
    const float weight = std::exp(lse - peak);
    const uint16_t* part = static_cast<const uint16_t*>(args.outs) + (rank * rows + row) * args.v_dim;
    for (int column = 0; column < args.v_dim; ++column)
      sums[column] += weight * decode_half(args.dtype, part[column]);
    total += weight;
  }
  const float sink_weight = args.sinks == nullptr ? 0 : std::exp(args.sinks[row % args.heads] - peak);
  const float scale = total == 0 ? 0 : 1 / (total + sink_weight);
  uint16_t* out = static_cast<uint16_t*>(args.out) + row * args.v_dim;
  for (int column = 0; column < args.v_dim; ++column)
    out[column] = encode_half(args.dtype, sums[column] * scale);
  if (args.lse != nullptr) args.lse[row] = peak + std::log(total);
}

void enqueue_merge(const mla_merge_args& args, void* stream) {
  if (args.backend == MLA_BACKEND_HIP) return hip::enqueue_merge(args, stream);
#ifdef MLA_WITH_CUDA
  if (args.backend == MLA_BACKEND_CUDA) return gpu_ranks::enqueue_merge(args, stream);
#endif
  if (args.backend != MLA_BACKEND_CPU)
    fail(MLA_ERROR_DEVICE, "this build has no {} backend", kBackends.of(args.backend));
  for (int64_t row = 0; row < args.tokens * args.heads; ++row) merge_row(args, row);
}

}  // namespace

mla_status mla_merge(const mla_merge_args* args, void* stream) {
  return guarded([&] {
    const auto job = read_versioned(args, "args", offsetof(mla_merge_args, lse) + sizeof(float*));
    check_merge(job);
    on_device(job.backend, job.device_index, [&] { enqueue_merge(job, stream); });
  });
}
