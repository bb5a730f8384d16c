#include "serving/replay/layer_cache.hpp"

#include "harness/verify/reference.hpp"
#include "kernels/formats/row_format.hpp"

namespace mla::serving {
namespace {

constexpr int32_t kStockStarts = 4096;
constexpr uint64_t kSeed = 1;

// One sequence on one page, so that its rows lie end to end.
Problem stock_problem(const LayerKind& kind) {
  Problem problem = kind.problem(1, std::min(kStockStarts + kind.geometry.page_size, MLA_MAX_KV_LEN));
  problem.geometry.page_size = problem.kv_len;
  problem.geometry.window = problem.geometry.chunk = 0;
  return problem;
}

}  // namespace

LayerCache::LayerCache(Device& device, Probes& probes, const Traffic& traffic, const LayerKind& kind,
                       const EngineOptions& limits, int copies)
    : LayerData(device, probes, kind, limits.max_batch, copies),
      traffic_(traffic),
      geometry_(kind.geometry),
      stock_(device, stock_problem(kind), 1) {
  stock_.generate(probes, stock_problem(kind), kSeed);
  reference_.geometry.page_size = 1;
  reference_.k.scale_row_bytes = row_format(geometry_, Side::kKey).scale_bytes();
  reference_.v.scale_row_bytes = row_format(geometry_, Side::kValue).scale_bytes();
  add_plane(&mla_tensors::k, reference_.k.codes, limits.cache_pages);
  add_plane(&mla_tensors::v, reference_.v.codes, limits.cache_pages);
  add_plane(&mla_tensors::k_scale, reference_.k.scales, limits.cache_pages);
  add_plane(&mla_tensors::v_scale, reference_.v.scales, limits.cache_pages);
}

void LayerCache::add_plane(mla_pages mla_tensors::*tensor, std::vector<uint8_t>& on_host, int32_t pages) {
  const mla_pages stock = stock_.tensors().*tensor;
  if (stock.data == nullptr) return;
  int32_t stock_page = 0;
  device_.copy(&stock_page, stock_.sequences().page_ids, sizeof stock_page);
  const std::byte* rows = static_cast<const std::byte*>(stock.data) + stock_page * stock.page_stride_bytes;
  // Without a stride it is the tensor's scales, which the cache takes from the stock.
  const size_t scales = geometry_.head_scales != 0 ? geometry_.kv_heads : 1;
  on_host.resize(stock.token_stride_bytes == 0 ? scales * sizeof(float) : stock.page_stride_bytes);
  device_.copy(on_host.data(), rows, on_host.size());
  if (stock.token_stride_bytes == 0) return;

  // The stride of the copies is whole rows and keeps their alignment.
  const size_t copy_bytes =
      round_up<size_t>(int64_t{pages} * geometry_.page_size, 256) * stock.token_stride_bytes;
  planes_.push_back(
      {tensor, rows, stock.token_stride_bytes, copy_bytes, Buffer(device_, copies() * copy_bytes)});
  std::byte* memory = planes_.back().memory.data();
  device_.fill(memory, format_of(geometry_.kv_format).nan_byte, copy_bytes);
  std::byte* others = memory + copy_bytes;
  const size_t others_bytes = (copies() - 1) * copy_bytes;
  device_.copy(others, rows, std::min(on_host.size(), others_bytes));
  for (size_t done = on_host.size(); done < others_bytes; done *= 2)
    device_.copy(others + done, others, std::min(done, others_bytes - done));
}

int64_t LayerCache::stock_row(uint32_t request, int64_t position) const {
  return static_cast<int64_t>((traffic_.author_of(request, position) + position * geometry_.page_size) %
                              kStockStarts);
}

void LayerCache::write(const Running& sequence, std::span<const int32_t> positions) const {
  const int64_t page_size = geometry_.page_size;
  for (size_t first = 0, count = 0; first < positions.size(); first += count) {
    const int64_t page = sequence.pages[positions[first]];
    const int64_t row = stock_row(sequence.request, positions[first]);
    const auto continues = [&](int32_t position, int64_t distance) {
      return sequence.pages[position] == page + distance &&
             stock_row(sequence.request, position) == row + distance * page_size;
    };
    count = 1;
    while (first + count < positions.size() && continues(positions[first + count], count)) ++count;
    for (const Plane& plane : planes_) {
      device_.copy(plane.memory.data() + page * page_size * plane.token_bytes,
                   plane.stock + row * plane.token_bytes, count * page_size * plane.token_bytes);
    }
  }
}

void LayerCache::draw_lists_for(const Batch& batch) {
  if (geometry_.index_block == 0) return;
  blocks_ = draw_blocks(problem_of(batch));
  upload_lists(stored_blocks_, blocks_.blocks);
}

mla_tensors LayerCache::tensors(int copy) const {
  mla_tensors tensors = with_rows(stock_.tensors());
  if (geometry_.index_block > 0)
    blocks_.describe(stored_blocks_.data<int32_t>(), geometry_.index_lists, tensors);
  for (const Plane& plane : planes_) {
    (tensors.*plane.tensor).data = plane.memory.data() + copy * plane.copy_bytes;
    (tensors.*plane.tensor).page_stride_bytes = plane.token_bytes * geometry_.page_size;
  }
  return tensors;
}

std::vector<Span> LayerCache::spans_of(std::span<const int32_t> pages, int copy) const {
  std::vector<Span> spans;
  for (const Plane& plane : planes_) {
    if (plane.tensor != &mla_tensors::k && plane.tensor != &mla_tensors::v) continue;
    const size_t page_bytes = plane.token_bytes * geometry_.page_size;
    for (size_t index = 0; index < pages.size(); ++index) {
      if (index == 0 || pages[index] != pages[index - 1] + 1)
        spans.push_back({plane.memory.data() + copy * plane.copy_bytes + pages[index] * page_bytes, 0});
      spans.back().bytes += page_bytes;
    }
  }
  return spans;
}

Expected LayerCache::expected_for(const Running& sequence, int32_t index) {
  reference_.block_table.resize(sequence.kv_len);
  for (int32_t token = 0; token < sequence.kv_len; ++token) {
    reference_.block_table[token] = static_cast<int32_t>(
        stock_row(sequence.request, token / geometry_.page_size) + token % geometry_.page_size);
  }
  const int64_t entries = int64_t{blocks_.width} * geometry_.index_lists;
  const auto first = blocks_.blocks.begin() + index * entries;
  reference_.blocks = {blocks_.width, {first, first + entries}};
  return expected_of(reference_);
}

}  // namespace mla::serving
