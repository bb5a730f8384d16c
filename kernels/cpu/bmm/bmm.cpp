// Attention without fusion: gather and decode one KV head of a sequence, GEMM, softmax, GEMM. OpenBLAS does
// the products, and the threads share the batch and the KV heads, which is faster than letting it share such
// thin matrices.
#include <omp.h>

#include <cfloat>

#include "base/shared_library.hpp"
#include "kernels/common/arena.hpp"
#include "kernels/cpu/call.hpp"
#include "kernels/cpu/families.hpp"
#include "kernels/source_hashes.hpp"

namespace mla::cpu {
namespace {

struct OpenBlas {
  // CBLAS fixes these values.
  static constexpr int kRowMajor = 101;
  static constexpr int kPlain = 111;
  static constexpr int kTransposed = 112;
  using Sgemm = void(int, int, int, int, int, int, float, const float*, int, const float*, int, float, float*,
                     int);

  SharedLibrary file{"libopenblas.so.0", "libopenblas.so"};
  Sgemm* sgemm = file.function<Sgemm>("cblas_sgemm");
  void (*set_threads)(int) = file.function<void(int)>("openblas_set_num_threads");
};

const OpenBlas& open_blas() {
  static const OpenBlas loaded;
  return loaded;
}

struct Bmm {
  struct Params {};
  static constexpr std::array<mla_param, 0> kParams{};

  // One thread's matrices.
  struct Matrices {
    float* queries;  // [rows][qk_dim]
    float* cache;    // the decoded tokens
    float* scores;   // [rows][tokens]
    float* sums;     // [rows][v_dim]
    double* long_sums;
    float* peaks;
    float* totals;
    size_t bytes;

    Matrices(const mla_config& config, void* memory) {
      const size_t rows = static_cast<size_t>(group_size(config.geometry)) * config.step.q_len;
      const size_t tokens = config.step.kv_capacity;
      Arena arena(memory);
      queries = arena.take<float>(rows * config.geometry.qk_dim);
      cache = arena.take<float>(tokens * decoded_floats(config.geometry));
      scores = arena.take<float>(rows * tokens);
      sums = arena.take<float>(rows * config.geometry.v_dim);
      long_sums = arena.take<double>(rows * config.geometry.v_dim);
      peaks = arena.take<float>(rows);
      totals = arena.take<float>(rows);
      bytes = arena.used_bytes();
    }
  };

  static int tasks(const mla_config& config) { return config.step.batch * config.geometry.kv_heads; }
  static int threads(const mla_config& config) { return std::min(config.device.units, tasks(config)); }

  static void available(const mla_device_info& /*device*/) { open_blas(); }

  // Its own pool of spinning threads would fight ours. The setting holds for the whole process.
  static void prepare(const mla_device_info& /*device*/) {
    const int threads = omp_get_max_threads();  // which an OpenMP build of OpenBLAS changes too
    open_blas().set_threads(1);
    omp_set_num_threads(threads);
  }

  static std::vector<Params> propose(const mla_config& /*config*/, Params /*pinned*/, bool /*exhaustive*/) {
    return {{}};
  }
  static void check(const mla_config& config, Params /*params*/) { check_geometry(config.geometry); }

  static mla_workspace_size workspace_size(const mla_config& config, Params /*params*/) {
    return {0, Matrices(config, nullptr).bytes * threads(config)};
  }

  static void sum_values(const Matrices& matrices, const Call::Decoded& cache, int rows, int tokens,
                         int v_dim) {
    const ptrdiff_t count = ptrdiff_t{rows} * v_dim;
    std::fill_n(matrices.long_sums, count, 0.0);
    for (int first = 0; first < tokens; first += kStretchTokens) {
      std::fill_n(matrices.sums, count, 0.0F);  // Not every BLAS ignores a NaN that it is to overwrite.
      open_blas().sgemm(OpenBlas::kRowMajor, OpenBlas::kPlain, OpenBlas::kPlain, rows, v_dim,
                        std::min(kStretchTokens, tokens - first), 1, matrices.scores + first, tokens,
                        cache.values + ptrdiff_t{first} * cache.value_stride, cache.value_stride, 1,
                        matrices.sums, v_dim);
      for (ptrdiff_t i = 0; i < count; ++i) matrices.long_sums[i] += matrices.sums[i];
    }
    std::copy_n(matrices.long_sums, count, matrices.sums);
  }

  static void attend(const Call& call, const Sequence& sequence, const Matrices& matrices) {
    const int rows = call.rows_of(sequence);
    const int dim = call.geometry.qk_dim;
    const int v_dim = call.geometry.v_dim;
    const int tokens = sequence.kv_len;
    if (rows == 0) return;
    for (int row = 0; row < rows; ++row)
      call.read_query(sequence, row, matrices.queries + ptrdiff_t{row} * dim, 1);
    const Call::Decoded cache = call.read_tokens(sequence, 0, tokens, tokens, matrices.cache, tokens);

    const int stride = std::max(tokens, 1);
    open_blas().sgemm(OpenBlas::kRowMajor, OpenBlas::kPlain, OpenBlas::kTransposed, rows, tokens, dim, 1,
                      matrices.queries, dim, cache.keys, dim, 0, matrices.scores, stride);
    for (int row = 0; row < rows; ++row) {
      float* scores = matrices.scores + ptrdiff_t{row} * tokens;
      const auto [first, last] = call.seen_by(row);
      call.scale_scores(scores + first, last - first);
      matrices.peaks[row] = first < last ? *std::max_element(scores + first, scores + last) : -FLT_MAX;
      double total = 0;
      for (int token = first; token < last; token += kStretchTokens)
        total += exponentiate(scores + token, std::min(kStretchTokens, last - token), matrices.peaks[row]);
      matrices.totals[row] = static_cast<float>(total);
      std::fill(scores, scores + first, 0.0F);
      std::fill(scores + last, scores + tokens, 0.0F);
    }
    sum_values(matrices, cache, rows, tokens, v_dim);
    for (int row = 0; row < rows; ++row) {
      call.write_row(sequence, row, matrices.sums + ptrdiff_t{row} * v_dim, matrices.peaks[row],
                     matrices.totals[row]);
    }
  }

  static void run(const mla_config& config, Params /*params*/, const mla_sequences& sequences,
                  const mla_tensors& tensors, const mla_workspace& workspace, void* /*stream*/) {
    const Call call{config, sequences, tensors};
    const int kv_heads = config.geometry.kv_heads;
    const size_t thread_bytes = Matrices(config, nullptr).bytes;
#pragma omp parallel for schedule(dynamic) num_threads(threads(config))
    for (int task = 0; task < tasks(config); ++task) {
      auto* memory = static_cast<std::byte*>(workspace.scratch) + omp_get_thread_num() * thread_bytes;
      attend(call.of_sequence(task / kv_heads).of_head(task % kv_heads), call.sequence(task / kv_heads),
             Matrices(config, memory));
    }
  }
};

}  // namespace

std::vector<mla_kernel> bmm_kernels() {
  return {Described<Bmm>::as("bmm_openblas", kCpuBmmHash, MLA_BACKEND_CPU, MLA_CPU_DENSE_FEATURES,
                             MLA_KERNEL_SIZED_BY_CAPACITY)};
}

}  // namespace mla::cpu
