#include "serving/memory/estimate.hpp"

#include <ranges>

#include "kernels/formats/row_format.hpp"

namespace mla::serving {
namespace {

// The largest value up to `most` that passes a test which all smaller ones pass too, or 0.
int32_t largest_passing(int32_t most, const std::function<bool(int32_t)>& passes) {
  const auto downwards = std::views::iota(1, most + 1) | std::views::reverse;
  return static_cast<int32_t>(downwards.end() - std::ranges::partition_point(downwards, std::not_fn(passes)));
}

}  // namespace

int64_t bytes_per_token(const mla_geometry& geometry) {
  const int64_t bytes = token_bytes(geometry);
  if (is_indexer(geometry)) return ceil_div<int64_t>(bytes, std::max(geometry.compress, 1));
  return bytes + (geometry.compress > 0 ? ceil_div<int64_t>(bytes, geometry.compress) : 0);
}

int64_t bytes_per_token(const Stack& stack) {
  int64_t bytes = 0;
  for (const LayerKind& kind : stack.kinds) {
    const int64_t both = bytes_per_token(kind.geometry);
    bytes += kind.cached_layers * both - kind.shared_second_caches * (both - token_bytes(kind.geometry));
  }
  return bytes;
}

MemoryEstimate::MemoryEstimate(Stack stack, int32_t q_len, const DeviceDescription& device, bool at_hand)
    : stack_(std::move(stack)), q_len_(q_len), units_(device.info.units) {
  if (!at_hand) return;
  try {
    for (const LayerKind& kind : stack_.kinds)
      routers_.push_back(
          std::make_shared<Router>(device, kind.geometry, Router::Options{shipped_table_for(device)}));
  } catch (const Error& error) {
    if (error.status() != MLA_ERROR_UNSUPPORTED) throw;
    routers_.clear();
  }
}

double MemoryEstimate::cache_bytes(Load load) const {
  double bytes = 0;
  for (const LayerKind& kind : stack_.kinds) {
    const int64_t page_size = kind.geometry.page_size;
    auto pages = ceil_div<int64_t>(stored_rows(kind.geometry, load.context), page_size);
    // At worst, the first token that is seen is the last of its page.
    for (const int64_t reach : {kind.geometry.window, kind.geometry.chunk}) {
      if (reach > 0) pages = std::min(pages, 1 + ceil_div(reach + q_len_ - 2, page_size));
    }
    bytes += static_cast<double>(pages * page_bytes(kind.geometry, page_size)) * kind.cached_layers;
    if (cache_count(kind.geometry) == 1) continue;
    const int64_t second_size = usual_page_size(kind.geometry, 1);
    const auto second_pages = ceil_div<int64_t>(load.context / kind.geometry.compress, second_size);
    bytes += static_cast<double>(second_pages * page_bytes(kind.geometry, second_size)) *
             (kind.cached_layers - kind.shared_second_caches);
  }
  return bytes * load.batch;
}

// Each kind of layer has its own plan, but all can share one scratch.
double MemoryEstimate::workspace_bytes(Load load) const {
  double state = 0;
  double scratch = 0;
  for (const auto& router : routers_) {
    const mla_workspace_size size =
        router->worst_workspace({.batch = load.batch, .q_len = q_len_, .kv_capacity = load.context});
    state += static_cast<double>(size.state_bytes);
    scratch = std::max(scratch, static_cast<double>(size.scratch_bytes));
  }
  if (workspace_is_exact()) return state + scratch;
  // A partial result in fp32, with its log-sum-exp, for each sequence and for two more splits on each unit.
  for (const LayerKind& kind : stack_.kinds) {
    scratch = std::max(
        scratch, 4.0 * (load.batch + 2 * units_) * q_len_ * kind.geometry.heads * (kind.geometry.v_dim + 1));
  }
  return scratch;
}

bool MemoryEstimate::fits(Load load, double room_bytes) const {
  return cache_bytes(load) <= room_bytes && cache_bytes(load) + workspace_bytes(load) <= room_bytes;
}

int32_t MemoryEstimate::largest_batch(int32_t context, double room_bytes) const {
  return largest_passing(kMaxBatch, [&](int32_t batch) { return fits({batch, context}, room_bytes); });
}

int32_t MemoryEstimate::longest_context(int32_t batch, double room_bytes) const {
  return largest_passing(MLA_MAX_KV_LEN, [&](int32_t context) { return fits({batch, context}, room_bytes); });
}

}  // namespace mla::serving
