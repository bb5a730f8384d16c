#include "serving/page_pool.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace mla::serving {

std::optional<int32_t> PagePool::held_page(uint64_t key) const {
  const auto found = by_key_.find(key);
  if (found == by_key_.end() || pages_[found->second].holders == 0) return std::nullopt;
  return found->second;
}

void PagePool::hold(int32_t page) {
  if (pages_[page].holders++ > 0) return;
  ++held_;
  if (pages_[page].key) idle_.erase(pages_[page].place);
}

int32_t PagePool::take_blank_page() {
  if (!blank_.empty()) {
    const int32_t page = blank_.back();
    blank_.pop_back();
    return page;
  }
  if (std::ssize(pages_) < capacity_) {
    pages_.emplace_back();
    return static_cast<int32_t>(pages_.size()) - 1;
  }
  const int32_t page = idle_.front();
  idle_.pop_front();
  by_key_.erase(std::exchange(pages_[page].key, std::nullopt).value());
  return page;
}

std::optional<PagePool::Lease> PagePool::acquire(std::span<const uint64_t> keys, int64_t count) {
  const auto shared = std::ranges::count_if(keys, [&](uint64_t key) { return held_page(key).has_value(); });
  if (count - shared > capacity_ - held_) return std::nullopt;

  // What is already there comes first, or a blank page might be made by evicting it.
  Lease lease{std::vector<int32_t>(count), {}};
  for (int32_t position = 0; position < count; ++position) {
    const auto found = position < std::ssize(keys) ? by_key_.find(keys[position]) : by_key_.end();
    if (found == by_key_.end()) {
      lease.blank.push_back(position);
    } else {
      hold(lease.pages[position] = found->second);
    }
  }
  for (const int32_t position : lease.blank) {
    const int32_t page = lease.pages[position] = take_blank_page();
    hold(page);
    if (position >= std::ssize(keys)) continue;
    pages_[page].key = keys[position];
    by_key_.emplace(keys[position], page);
  }
  return lease;
}

// From the end, so that a prompt's start, which more prompts share, is the last of it to be evicted.
void PagePool::release(std::span<const int32_t> pages) {
  for (size_t position = pages.size(); position-- > 0;) {
    Page& page = pages_.at(pages[position]);
    if (page.holders == 0) fail(MLA_ERROR_INTERNAL, "page {} is released twice", pages[position]);
    if (--page.holders > 0) continue;
    --held_;
    if (page.key) {
      page.place = idle_.insert(idle_.end(), pages[position]);
    } else {
      blank_.push_back(pages[position]);
    }
  }
}

}  // namespace mla::serving
