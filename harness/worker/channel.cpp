#include "harness/worker/channel.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

#include "base/json_bounds.hpp"
#include "harness/worker/interrupt.hpp"

namespace mla {
namespace {

// A kernel shares its worker's socket and memory, so a reply may be anything. The decoder recurses on nested
// items and on those of unstated length, and trusts stated ones; this walk over the items' heads does not.
bool is_within_bounds(const std::vector<uint8_t>& cbor) {
  constexpr size_t kMostItems = size_t{1} << 24;
  constexpr int kBytes = 2;
  constexpr int kText = 3;
  constexpr int kArray = 4;
  constexpr int kMap = 5;
  std::vector<uint64_t> items_left{1};  // in each open array or map
  for (size_t at = 0, items = 0; !items_left.empty(); ++items) {
    if (at >= cbor.size() || items == kMostItems || items_left.size() > kMostNesting) return false;
    const int type = cbor[at] >> 5;
    const int code = cbor[at++] & 31;
    const size_t width = code < 24 ? 0 : size_t{1} << (code - 24);
    if (width > sizeof(uint64_t) || width > cbor.size() - at) return false;
    uint64_t size = code < 24 ? code : 0;
    for (size_t index = 0; index < width; ++index) size = size << 8 | cbor[at++];
    if (type >= kBytes && type <= kMap && size > (type == kMap ? kMostKeys : cbor.size() - at)) return false;
    if (type == kBytes || type == kText) at += size;
    --items_left.back();
    if (type == kArray || type == kMap) items_left.push_back(type == kMap ? 2 * size : size);
    while (!items_left.empty() && items_left.back() == 0) items_left.pop_back();
  }
  return true;
}

}  // namespace

Channel::~Channel() { close(socket_); }

bool Channel::send(const Json& message) const {
  std::vector<uint8_t> bytes(sizeof(uint64_t));
  Json::to_cbor(message, bytes);
  const uint64_t length = bytes.size() - sizeof(uint64_t);
  std::memcpy(bytes.data(), &length, sizeof length);
  for (size_t sent = 0; sent < bytes.size();) {
    const ssize_t count = ::send(socket_, bytes.data() + sent, bytes.size() - sent, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    sent += std::max<ssize_t>(count, 0);
  }
  return true;
}

bool Channel::read_exactly(void* destination, size_t bytes, Clock::time_point start, double timeout_s) {
  constexpr int kPollMs = 100;  // A signal may go to another thread and not end the wait.
  for (size_t received = 0; received < bytes;) {
    throw_if_interrupted();
    pollfd waiting{socket_, POLLIN, 0};
    if (poll(&waiting, 1, kPollMs) <= 0) {
      on_idle_();
      failure_ = Failure::kTimedOut;
      if (seconds_since(start) > timeout_s) return false;
      continue;
    }
    const ssize_t count = recv(socket_, static_cast<char*>(destination) + received, bytes - received, 0);
    failure_ = Failure::kClosed;
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    received += std::max<ssize_t>(count, 0);
  }
  return true;
}

std::optional<Json> Channel::receive(double timeout_s) {
  constexpr uint64_t kLimitBytes = uint64_t{1} << 30;
  const Clock::time_point start = Clock::now();
  uint64_t length = 0;
  if (!read_exactly(&length, sizeof length, start, timeout_s)) return std::nullopt;
  std::vector<uint8_t> bytes(length <= kLimitBytes ? length : 0);
  if (!read_exactly(bytes.data(), bytes.size(), start, timeout_s)) return std::nullopt;
  Json message = is_within_bounds(bytes) ? Json::from_cbor(bytes, true, false) : Json();
  failure_ = Failure::kGarbled;
  if (!message.is_object()) return std::nullopt;
  return {std::move(message)};
}

}  // namespace mla
