#include "serving/scheduler/scheduler.hpp"

#include <bit>
#include <cmath>

#include "base/random.hpp"

namespace mla::serving {
namespace {

// The first block is often a system prompt that everyone shares, which tells nobody apart.
constexpr size_t kLeadingBlocks = 2;
constexpr size_t kGroupSlots = 1 << 14;

uint64_t group_of(const Ticket& ticket) {
  const size_t leading = std::min(ticket.blocks.size(), kLeadingBlocks);
  return mix(leading == 0 ? 0 : ticket.blocks[leading - 1],
             std::bit_width(static_cast<uint32_t>(ticket.length)));
}

}  // namespace

Scheduler::Scheduler(const SchedulerOptions& options)
    : options_(options),
      group_ends_(kGroupSlots),
      hot_blocks_(options.half_life_s),
      window_s_(options.has(Part::kWindow) ? options.longest_window_s : 0) {}

void Scheduler::submit(const Ticket& ticket) {
  const size_t priority = options_.has(Part::kPriorities) ? ticket.priority : 0;
  Level& level = levels_.at(priority);
  const uint64_t number = level.dropped + level.entries.size();
  const auto leading_count = static_cast<uint8_t>(std::min(ticket.blocks.size(), HotBlocks::kMost));
  Entry& entry = level.entries.emplace_back(Entry{ticket.arrival_s, ticket.id, leading_count});
  std::copy_n(ticket.blocks.begin(), leading_count, entry.leading.begin());
  ++waiting_;
  if (!options_.has(Part::kGrouping)) return;
  const uint64_t group = group_of(ticket) * levels_.size() + priority;
  const GroupEnd last = std::exchange(group_ends_[mix(group, 0) % kGroupSlots], {group, number});
  if (last.group == group && last.number >= level.dropped && last.number < number)
    level.at(last.number).next_in_group = number;
}

double Scheduler::ready_at_s() const {
  double oldest_s = INFINITY;
  for (const Level& level : levels_) {
    if (!level.entries.empty()) oldest_s = std::min(oldest_s, level.entries.front().arrival_s);
  }
  return oldest_s + window_s_;
}

// With ageing, a level of priority is a head start, so whoever comes three of them later is served later.
Scheduler::Level& Scheduler::next_level() {
  Level* best = nullptr;
  double best_s = INFINITY;
  for (size_t priority = 0; priority < levels_.size(); ++priority) {
    Level& level = levels_[priority];
    if (level.entries.empty()) continue;
    const double due_s = level.entries.front().arrival_s - static_cast<double>(priority) * options_.ageing_s;
    if (options_.has(Part::kAgeing) && due_s > best_s) continue;
    best = &level;
    best_s = due_s;
  }
  return *best;
}

void Scheduler::remove(Level& level, Entry& entry, double now_s) {
  if (options_.has(Part::kPrefetch)) hot_blocks_.use({entry.leading.data(), entry.leading_count}, now_s);
  follower_ = entry.next_in_group;
  entry.taken = true;
  --waiting_;
  for (; !level.entries.empty() && level.entries.front().taken; ++level.dropped) level.entries.pop_front();
}

void Scheduler::admit(double now_s, size_t room, const std::function<bool(uint32_t)>& take) {
  constexpr double kShortestShare = 1.0 / 64;
  // Waiting for company is pointless once there is enough of it to fill the room.
  if (waiting_ == 0 || room == 0 || (now_s < ready_at_s() && waiting_ < room)) return;
  if (options_.has(Part::kWindow)) {
    window_s_ = std::clamp(window_s_ * (waiting_ >= options_.deep_queue ? 0.5 : 1.25),
                           kShortestShare * options_.longest_window_s, options_.longest_window_s);
  }
  for (; room > 0 && waiting_ > 0; --room) {
    Level& level = next_level();
    if (&level == turn_level_ && follower_ != kNobody && turn_left_ > 0 && take(level.at(follower_).id)) {
      --turn_left_;
      remove(level, level.at(follower_), now_s);
      continue;
    }
    turn_left_ = 0;
    if (!take(level.entries.front().id)) return;
    turn_level_ = &level;
    turn_left_ = options_.group_size - 1;
    remove(level, level.entries.front(), now_s);
  }
}

}  // namespace mla::serving
