#include "harness/inputs/listed_caches.hpp"

#include <set>

#include "harness/inputs/listed_sequence.hpp"
#include "harness/inputs/synthetic.hpp"
#include "kernels/common/arena.hpp"

namespace mla {
namespace {

std::vector<int32_t> distinct_entries_of(const std::vector<EntryList>& lists) {
  std::vector<int32_t> entries;
  for (const EntryList& list : lists) entries.insert(entries.end(), list.begin(), list.end());
  std::erase(entries, -1);
  std::ranges::sort(entries);
  entries.erase(std::ranges::unique(entries).begin(), entries.end());
  return entries;
}

}  // namespace

ListedCaches::ListedCaches(Device& device, const Case& data) : device_(device), geometry_(data.geometry) {
  for (const StoredCache& stored : data.listed) {
    Cache& cache = caches_.emplace_back(Cache{stored.page_size, stored.page_bytes});
    place(cache, std::ssize(stored.pages) / stored.page_bytes, stored.scale);
    upload_lists(cache, stored.width, stored.indices, stored.lens);
  }
}

ListedCaches::ListedCaches(Device& device, const Problem& problem)
    : device_(device), geometry_(problem.geometry) {
  for (int index = 0; index < cache_count(geometry_); ++index) add_drawn_cache(problem, index);
  end_lists(geometry_.window > 0, false);  // as engines give them for DeepSeek V4, and not for V3.2
}

void ListedCaches::place(Cache& cache, int64_t pages, float scale) {
  if (pages * cache.page_size > INT32_MAX)
    fail(MLA_ERROR_OUT_OF_MEMORY, "its cache needs more slots than a list can name");
  cache.offset_bytes = bytes_;
  bytes_ += round_up<size_t>(pages * cache.page_bytes, Arena::kAlignment);
  cache.scale = Buffer(device_, std::vector{scale});
  cache.lists.slot_count = static_cast<int32_t>(pages * cache.page_size);
}

void ListedCaches::upload_lists(Cache& cache, int32_t width, const std::vector<int32_t>& indices,
                                const std::vector<int32_t>& lens) const {
  cache.indices = indices.empty() ? Buffer() : Buffer(device_, indices);
  cache.lens = lens.empty() ? Buffer() : Buffer(device_, lens);
  cache.lists = {cache.indices.data<int32_t>(), cache.lens.data<int32_t>(), int64_t{4} * width, width,
                 cache.lists.slot_count};
}

void ListedCaches::add_drawn_cache(const Problem& problem, int index) {
  const int32_t page_size = usual_page_size(geometry_, index);
  Cache& cache = caches_.emplace_back(Cache{page_size, page_bytes(geometry_, page_size)});
  std::vector<int32_t> page_counts;
  for (int sequence = 0; const int32_t length : problem.kv_lens()) {
    const std::vector<EntryList> lists = draw_lists(problem, index, sequence++, length);
    auto& pages = cache.pages.emplace_back();
    for (const int32_t entry : distinct_entries_of(lists)) pages.emplace(entry / page_size, 0);
    page_counts.push_back(static_cast<int32_t>(pages.size()));
    cache.slots.insert(cache.slots.end(), lists.begin(), lists.end());
  }
  const PageTable table = shuffle_pages(page_counts, 1, mix(problem.batch, problem.kv_len + index));
  place(cache, table.pages, listed_cache_scale(geometry_.kv_format, index));

  std::vector<int32_t> distinct;
  for (int64_t sequence = 0; sequence < problem.batch; ++sequence) {
    auto& pages = cache.pages[sequence];
    for (int64_t next = sequence * table.width; auto& [own, pooled] : pages) pooled = table.entries[next++];
    std::set<int32_t> seen{-1};
    for (EntryList& list : std::span(cache.slots).subspan(sequence * problem.q_len, problem.q_len)) {
      for (int32_t& entry : list) {
        if (entry >= 0) entry = pages.at(entry / page_size) * page_size + entry % page_size;
        if (seen.insert(entry).second) distinct.push_back(entry);
      }
    }
  }
  if (!distinct.empty()) cache.distinct_slots = Buffer(device_, distinct);
}

void ListedCaches::end_lists(bool with_lengths, bool odd_width) {
  constexpr int32_t kMostPadded = 4096;
  for (int index = 0; Cache & cache : caches_) {
    // An engine's lists have the model's width, however short the sequences are.
    size_t width = std::min(CacheUse::of(geometry_, index++).list_length(MLA_MAX_KV_LEN), kMostPadded);
    for (const EntryList& list : cache.slots) width = std::max(width, list.size());
    if (odd_width) width |= 1;
    std::vector<int32_t> indices;
    std::vector<int32_t> lens;
    for (const EntryList& list : cache.slots) {
      indices.insert(indices.end(), list.begin(), list.end());
      indices.insert(indices.end(), width - list.size(), with_lengths ? 0 : -1);
      if (with_lengths) lens.push_back(static_cast<int32_t>(list.size()));
    }
    upload_lists(cache, static_cast<int32_t>(width), indices, lens);
  }
}

void ListedCaches::write(const Case& data, std::byte* memory) const {
  for (size_t index = 0; const StoredCache& stored : data.listed)
    device_.copy(memory + caches_[index++].offset_bytes, stored.pages.data(), stored.pages.size());
}

void ListedCaches::generate(const Problem& problem, uint64_t seed, std::byte* memory, const Buffer& queries,
                            const Buffer& coarse_queries) const {
  const int kv_format = geometry_.kv_format;
  for (int sequence = 0; const int32_t length : problem.kv_lens()) {
    const ListedSequence source(problem, seed, sequence, length);
    for (const auto& [buffer, kind] :
         {std::pair(&queries, QueryKind::kNormal), {&coarse_queries, QueryKind::kCoarse}}) {
      const size_t share_bytes = buffer->bytes() / problem.batch;
      if (share_bytes > 0)
        device_.copy(buffer->data() + sequence * share_bytes,
                     stored_queries(geometry_, source.queries(kind)).data(), share_bytes);
    }
    for (int index = 0; index < std::ssize(caches_); ++index) {
      const Cache& cache = caches_[index];
      const std::vector<int32_t> entries = distinct_entries_of(source.lists(index));
      const std::vector<std::pair<int32_t, int32_t>> pages(cache.pages[sequence].begin(),
                                                           cache.pages[sequence].end());
      std::vector<uint8_t> image(pages.size() * cache.page_bytes, format_of(kv_format).nan_byte);
      const CacheSide side = side_of_pages(geometry_, image.data(), cache.page_size, cache.page_bytes);
#pragma omp parallel for
      for (const int32_t entry : entries) {
        const auto page = std::ranges::lower_bound(pages, std::pair(entry / cache.page_size, 0));
        const Slot slot{page - pages.begin(), entry % cache.page_size};
        source.encode(kv_format, index, entry, const_cast<uint8_t*>(side.codes_at(slot, 0)),
                      const_cast<uint8_t*>(side.scales_at(slot, 0)));
      }
      for (int64_t page = 0; page < std::ssize(pages); ++page) {
        device_.copy(memory + cache.offset_bytes + pages[page].second * cache.page_bytes,
                     &image[page * cache.page_bytes], cache.page_bytes);
      }
    }
    ++sequence;
  }
}

void ListedCaches::describe(const std::byte* memory, mla_tensors& tensors) const {
  const auto pages_of = [&](const Cache& cache) {
    return side_of_pages(geometry_, memory + cache.offset_bytes, cache.page_size, cache.page_bytes).codes;
  };
  tensors.k = pages_of(caches_.front());
  tensors.k_scale = {caches_.front().scale.data()};
  tensors.lists = caches_.front().lists;
  if (caches_.size() == 1) return;
  tensors.k2 = pages_of(caches_.back());
  tensors.k2_scale = caches_.back().scale.data<float>();
  tensors.lists2 = caches_.back().lists;
  tensors.page_size2 = caches_.back().page_size;
}

void ListedCaches::add_spans(std::vector<Span>& spans) const {
  for (const Cache& cache : caches_) {
    for (const Buffer* buffer : {&cache.scale, &cache.indices, &cache.lens}) {
      if (buffer->bytes() > 0) spans.push_back({buffer->data(), buffer->bytes()});
    }
  }
}

Gathered ListedCaches::gathered(const std::byte* memory) const {
  Gathered rows{};
  for (size_t index = 0; const Cache& cache : caches_) {
    const Buffer& slots = cache.distinct_slots;
    rows.at(index++) = {
        side_of_pages(geometry_, memory + cache.offset_bytes, cache.page_size, cache.page_bytes),
        {.indices = slots.data<int32_t>(), .width = static_cast<int32_t>(slots.bytes() / 4)},
        cache.page_size};
  }
  return rows;
}

}  // namespace mla
