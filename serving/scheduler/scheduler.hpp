// Decides which waiting request joins the batch next. Each call takes constant time for each request, however
// long the queue is.
#pragma once

#include <array>
#include <deque>
#include <functional>

#include "serving/scheduler/hot_blocks.hpp"
#include "spec/names.hpp"

namespace mla::serving {

enum class Part : uint8_t { kPriorities, kAgeing, kGrouping, kPrefetch, kWindow };
inline constexpr Names<Part, 5> kParts{"part", {"priorities", "ageing", "grouping", "prefetch", "window"}};

// With every part off, it is first in, first out.
struct SchedulerOptions {
  std::array<bool, kParts.names.size()> parts{};
  double ageing_s = 2;  // of waiting are worth one level of priority
  int group_size = 8;   // the most requests that one turn admits
  double half_life_s = 5;
  double longest_window_s = 0.02;
  size_t deep_queue = 4;  // from here on the window shrinks

  static SchedulerOptions fifo() { return {}; }
  static SchedulerOptions kv_aware() { return {.parts = {true, true, true, true, true}}; }

  bool has(Part part) const { return parts.at(static_cast<size_t>(part)); }
  void switch_off(Part part) { parts.at(static_cast<size_t>(part)) = false; }
};

struct Ticket {
  uint32_t id = 0;
  double arrival_s = 0;
  uint8_t priority = 0;  // 0 to 3; higher goes first
  int32_t length = 0;
  std::span<const uint64_t> blocks;  // of its prompt
};

class Scheduler {
 public:
  explicit Scheduler(const SchedulerOptions& options);

  // In the order of arrival.
  void submit(const Ticket& ticket);

  // Offers waiting requests to `take` until it has taken `room` of them, or has no space for the one whose
  // turn it is. Nobody passes that one, so a large request cannot be starved by small ones.
  void admit(double now_s, size_t room, const std::function<bool(uint32_t id)>& take);

  size_t waiting() const { return waiting_; }
  // When the batching window closes on those who wait; infinite if there are none.
  double ready_at_s() const;
  double window_s() const { return window_s_; }
  std::vector<HotBlock> prefetch_hints(double now_s) const { return hot_blocks_.hottest(now_s); }

 private:
  static constexpr uint64_t kNobody = UINT64_MAX;

  struct Entry {
    double arrival_s;
    uint32_t id;
    uint8_t leading_count;
    bool taken = false;  // out of turn; it is dropped when it reaches the front
    uint64_t next_in_group = kNobody;
    std::array<uint64_t, HotBlocks::kMost> leading{};
  };

  struct GroupEnd {
    uint64_t group = 0;
    uint64_t number = kNobody;
  };

  // The queue of one priority. Entries are numbered from its first ever.
  struct Level {
    std::deque<Entry> entries;
    uint64_t dropped = 0;

    Entry& at(uint64_t number) { return entries[number - dropped]; }
  };

  Level& next_level();
  void remove(Level& level, Entry& entry, double now_s);

  SchedulerOptions options_;
  std::array<Level, 4> levels_;
  // Of a fixed size, so that a long queue costs no more. A group that loses its slot is merely cut in two.
  std::vector<GroupEnd> group_ends_;
  size_t waiting_ = 0;
  HotBlocks hot_blocks_;
  double window_s_;

  // The group whose turn it is. A turn may last over several calls, since a full batch frees one place at a
  // time.
  const Level* turn_level_ = nullptr;
  uint64_t follower_ = kNobody;
  int turn_left_ = 0;
};

}  // namespace mla::serving
