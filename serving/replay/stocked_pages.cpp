#include "serving/replay/stocked_pages.hpp"

#include <set>

#include "harness/inputs/list_patterns.hpp"
#include "harness/verify/reference.hpp"

namespace mla::serving {
namespace {

constexpr int32_t kStockRows = 4096;

int32_t stock_pages(const StoredCache& stock) { return ceil_div(kStockRows, stock.page_size); }

// One sequence, all of whose rows are read.
Problem problem_of_all_rows(const LayerKind& kind, const StoredCache& stock) {
  Problem problem = kind.problem(1, stock_pages(stock) * stock.page_size);
  mla_geometry& geometry = problem.geometry;
  geometry.page_size = stock.page_size;
  geometry.window = geometry.compress = 0;
  geometry.topk = problem.kv_len;
  return problem;
}

}  // namespace

StockedPages::StockedPages(Device& device, Probes& probes, const LayerKind& kind, const EngineOptions& limits,
                           int copies)
    : LayerData(device, probes, kind, limits.max_batch, copies), pages_(limits.cache_pages) {
  for (int index = 0; index < cache_count(kind.geometry); ++index) add_cache(probes, index);
  if (is_indexer(kind.geometry)) {
    reference_.k = {.codes = caches_[0].stock.pages, .page_bytes = caches_[0].stock.page_bytes};
    return;
  }
  for (const Cache& cache : caches_) reference_.listed.push_back(cache.stock);
}

void StockedPages::add_cache(Probes& probes, int index) {
  StoredCache stock{.page_size = usual_page_size(kind_.geometry, index)};
  const Problem problem = problem_of_all_rows(kind_, stock);
  Operands source(device_, problem, 1);
  source.generate(probes, problem, index + 1);
  const mla_tensors tensors = source.tensors();
  stock.page_bytes = tensors.k.page_stride_bytes;
  if (format_of(kind_.geometry.kv_format).scaling == Scaling::kPerTensor)
    device_.copy(&stock.scale, tensors.k_scale.data, sizeof stock.scale);

  // The generator's other pages hold NaN.
  const bool has_table = is_indexer(kind_.geometry);
  std::vector<int32_t> entries(has_table ? stock_pages(stock) : problem.kv_len);
  device_.copy(entries.data(), has_table ? source.sequences().page_ids : tensors.lists.indices,
               entries.size() * sizeof(int32_t));
  std::set<int32_t> filled;
  for (const int32_t entry : entries) filled.insert(has_table ? entry : entry / stock.page_size);
  for (const int32_t page : filled) {
    stock.pages.resize(stock.pages.size() + stock.page_bytes);
    device_.copy(&*(stock.pages.end() - stock.page_bytes), slot_address(tensors.k, {page, 0}),
                 stock.page_bytes);
  }

  const size_t copy_bytes = round_up(pages_, stock_pages(stock)) * stock.page_bytes;
  Buffer memory(device_, copies() * copy_bytes);
  device_.copy(memory.data(), stock.pages.data(), stock.pages.size());
  for (size_t done = stock.pages.size(); done < memory.bytes(); done *= 2)
    device_.copy(memory.data() + done, memory.data(), std::min(done, memory.bytes() - done));
  Buffer scale(device_, std::vector{stock.scale});
  caches_.push_back({std::move(stock), copy_bytes, std::move(memory), std::move(scale)});
}

void StockedPages::draw_lists_for(const Batch& batch) {
  if (is_indexer(kind_.geometry)) return;
  const Problem problem = problem_of(batch);
  for (int index = 0; index < std::ssize(caches_); ++index) {
    StoredCache& stock = caches_[index].stock;
    const CacheUse use = CacheUse::of(kind_.geometry, index);
    const bool has_fixed_width = use.window > 0 || use.topk > 0;
    stock.width = std::max(use.list_length(has_fixed_width ? MLA_MAX_KV_LEN : problem.kv_len), 1);
    stock.indices.assign(int64_t{problem.batch} * stock.width, -1);
#pragma omp parallel for
    for (int32_t token = 0; token < problem.batch; ++token) {
      const Running& sequence = batch.sequences[token];
      const auto slot_of = [&](int32_t entry) {
        // A page of a second cache has the number of the first cache's page with its first token.
        const int32_t offset = entry % stock.page_size;
        const int32_t page =
            sequence.pages[(entry - offset) * use.tokens_per_entry / kind_.geometry.page_size];
        return page * stock.page_size + offset;
      };
      std::ranges::transform(draw_lists(problem, index, token, sequence.kv_len).front(),
                             &stock.indices[int64_t{token} * stock.width], slot_of);
    }
    upload_lists(caches_[index].lists, stock.indices);
  }
}

mla_tensors StockedPages::tensors(int copy) const {
  const auto pages_of = [&](const Cache& cache) {
    const std::byte* memory = cache.memory.data() + copy * cache.copy_bytes;
    return side_of_pages(kind_.geometry, memory, cache.stock.page_size, cache.stock.page_bytes).codes;
  };
  const auto lists_of = [&](const Cache& cache) {
    const StoredCache& stock = cache.stock;
    return mla_lists{cache.lists.data<int32_t>(), nullptr, int64_t{4} * stock.width, stock.width,
                     pages_ * stock.page_size};
  };
  const Cache& first = caches_.front();
  mla_tensors tensors{.k = pages_of(first)};
  if (is_indexer(kind_.geometry)) return with_rows(tensors);
  tensors.k_scale = {first.scale.data()};
  tensors.lists = lists_of(first);
  if (const Cache& second = caches_.back(); &second != &first) {
    tensors.k2 = pages_of(second);
    tensors.k2_scale = second.scale.data<float>();
    tensors.lists2 = lists_of(second);
    tensors.page_size2 = second.stock.page_size;
  }
  return with_rows(tensors);
}

Expected StockedPages::expected_for(const Running& sequence, int32_t index) {
  if (is_indexer(kind_.geometry)) {
    reference_.block_table = sequence.pages;
    for (int32_t& page : reference_.block_table) page %= stock_pages(caches_[0].stock);
    Expected expected = expected_of(reference_);
    expected.rankings.front().pages = sequence.pages;
    return expected;
  }
  reference_.kv_lens = {0};
  for (size_t cache = 0; cache < caches_.size(); ++cache) {
    const StoredCache& stock = caches_[cache].stock;
    StoredCache& own = reference_.listed[cache];
    const auto first = stock.indices.begin() + int64_t{index} * stock.width;
    own.indices.assign(first, first + stock.width);
    for (int32_t& slot : own.indices) slot %= stock_pages(stock) * stock.page_size;
    reference_.kv_lens[0] += own.width = stock.width;
  }
  return expected_of(reference_);
}

}  // namespace mla::serving
