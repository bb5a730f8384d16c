#pragma once

#include "device/hip/cards.hpp"
#include "device/hip/module.hpp"

namespace mla::hip {

// For the calls that get a device's index and no description of it.
inline Card card_at(int index) {
  static std::mutex mutex;
  static std::map<int, Card> cards;
  const std::scoped_lock lock(mutex);
  if (!cards.contains(index)) cards[index] = {index, target_of(describe_card(index).info).arch};
  return cards[index];
}

}  // namespace mla::hip
