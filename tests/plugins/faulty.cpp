// A plugin of one honest CPU kernel and many that are wrong on purpose, for bf16 caches. Those named
// edge_* are right on any batch of whole pages in a block table.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/common/paging.hpp"
#include "mla/addressing.h"

namespace {

constexpr std::array kNames{"plain",       "bad_zeros",  "bad_split",      "bad_last_token",   "bad_half",
                            "bad_overrun", "bad_cached", "bad_deferred",   "bad_crash",        "bad_hang",
                            "bad_exit",    "bad_launch", "greedy",         "edge_whole_pages", "edge_empty",
                            "edge_indptr", "edge_int64", "edge_no_kv_lens"};

bool is_dropped(std::string_view name, int token, int kv_len) {
  return name == "bad_zeros" || (name == "bad_split" && token * 32 / kv_len == 17) ||
         (name == "bad_last_token" && token == kv_len - 1) || (name == "bad_half" && token % 2 == 1);
}

void attend_row(std::string_view name, const mla_config& config, mla_sequences sequences,
                const mla_tensors& tensors, int index, int head) {
  const mla_geometry& geometry = config.geometry;
  if (name == "edge_indptr") sequences.kv_indptr = nullptr;
  if (name == "edge_int64") sequences.page_id_type = MLA_INDEX_INT32;
  const mla_sequence sequence = mla_sequence_at(&config, &sequences, index);
  const int kv_len = name == "edge_whole_pages" ? sequence.kv_len / geometry.page_size * geometry.page_size
                     : name == "edge_no_kv_lens" && sequences.kv_lens == nullptr ? 0
                                                                                 : sequence.kv_len;
  if (name == "edge_empty" && kv_len == 0) return;
  const uint16_t* query = mla::row_address(tensors.q, index, head);
  std::vector<double> sums(geometry.v_dim);
  double total = 0;
  for (int token = 0; token < kv_len; ++token) {
    const auto* key =
        static_cast<const uint16_t*>(mla_cache_row(&config, &sequences, &sequence, &tensors.k, token));
    float dot = 0;
    for (int i = 0; i < geometry.qk_dim; ++i) dot += mla::Bf16::decode(query[i]) * mla::Bf16::decode(key[i]);
    const double weight = std::exp(static_cast<double>(dot) * tensors.sm_scale);
    total += weight;  // The log-sum-exp stays right, so the output alone must give the fault away.
    if (is_dropped(name, token, kv_len)) continue;
    for (int i = 0; i < geometry.v_dim; ++i) sums[i] += weight * mla::Bf16::decode(key[i]);
  }
  for (int i = 0; i < geometry.v_dim; ++i) {
    mla::row_address(tensors.out, index, head)[i] =
        mla::Bf16::encode(total > 0 ? static_cast<float>(sums[i] / total) : 0);
  }
  tensors.lse[index * geometry.heads + head] = static_cast<float>(std::log(total));
}

template <size_t Index>
mla_status run(const mla_config* config, const mla_sequences* sequences, const mla_tensors* tensors,
               const mla_workspace* /*workspace*/, void* /*stream*/, mla_reason* reason) {
  constexpr std::string_view kName = kNames[Index];
  static int calls = 0;
  static std::vector<uint16_t> remembered;
  auto* out = static_cast<uint16_t*>(tensors->out.data);
  const size_t count =
      static_cast<size_t>(config->step.batch) * config->geometry.heads * config->geometry.v_dim;
  if (kName == "bad_crash") static_cast<void>(std::raise(SIGABRT));
  if (kName == "bad_hang") pause();
  if (kName == "bad_exit") _exit(0);
  if (kName == "bad_launch") {
    static_cast<void>(std::snprintf(reason->text, sizeof reason->text, "'; DROP TABLE trials; --\033[2J"));
    return MLA_ERROR_DEVICE;
  }
  if (kName == "bad_deferred" && calls++ % 15 != 0) return MLA_OK;
  if (kName == "plain") std::puts("a plugin may print");

  for (int row = 0; row < config->step.batch * config->geometry.heads; ++row) {
    attend_row(kName, *config, *sequences, *tensors, row / config->geometry.heads,
               row % config->geometry.heads);
  }
  if (kName == "bad_overrun") out[count] = 0;
  if (kName == "bad_cached") {
    if (remembered.empty()) remembered.assign(out, out + count);
    std::ranges::copy(remembered, out);
  }
  return MLA_OK;
}

mla_status supports(const mla_config* config, mla_reason* /*reason*/) {
  return config->geometry.kv_format == MLA_KV_BF16 && config->step.q_len == 1 ? MLA_OK
                                                                              : MLA_ERROR_UNSUPPORTED;
}

mla_workspace_size petabyte(const mla_config* /*config*/) { return {0, size_t{1} << 50}; }

template <size_t... Index>
constexpr auto describe(std::index_sequence<Index...> /*indices*/) {
  return std::array{
      mla_kernel{.abi_version = MLA_KERNEL_ABI_VERSION,
                 .name = kNames[Index],
                 .supports = supports,
                 .workspace_size = std::string_view(kNames[Index]) == "greedy" ? petabyte : nullptr,
                 .run = run<Index>}...};
}

}  // namespace

const mla_kernel* mla_plugin_kernel(int32_t index) {
  static constexpr auto kKernels = describe(std::make_index_sequence<kNames.size()>());
  return index < std::ssize(kKernels) ? &kKernels.at(index) : nullptr;
}
