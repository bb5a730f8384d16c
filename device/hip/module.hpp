// Code objects that are embedded in the program, and the launching of their kernels.
#pragma once

#include <map>
#include <mutex>
#include <string_view>

#include "device/hip/api.hpp"

namespace mla::hip {

// A grid counts threads.
constexpr int64_t most_groups(int threads) { return (int64_t{1} << 32) / threads - 1; }

// Every kernel takes one struct, and nearly all have workgroups of four waves.
inline constexpr int kGroupThreads = 256;
inline constexpr int64_t kMostGroups = most_groups(kGroupThreads);

// The code of one .hip file for a target, or null. The build writes these (cmake/Hip.cmake).
using Images = const void* (*)(int arch);

// A device, and the target whose code it runs.
struct Card {
  int index;
  int arch;

  auto operator<=>(const Card&) const = default;
};

// Loaded on each card at first use, and never unloaded, since graphs may hold its kernels.
class Module {
 public:
  explicit Module(Images images) : images_(images) {}

  // `name` must be a literal.
  Handle function(Card card, const char* name);

  // The card must be current.
  template <typename Arguments>
  void launch(Card card, const char* name, int64_t groups, Arguments arguments, void* stream,
              int threads = kGroupThreads) {
    enqueue(card, name, groups, threads, &arguments, stream);
  }

 private:
  void enqueue(Card card, const char* name, int64_t groups, int threads, void* arguments, void* stream);

  Images images_;
  std::mutex mutex_;
  std::map<Card, Handle> modules_;
  std::map<std::pair<Card, std::string_view>, Handle> functions_;
};

}  // namespace mla::hip
