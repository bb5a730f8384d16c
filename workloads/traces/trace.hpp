// Request logs: the Azure, Mooncake, Qwen-Bailian and BurstGPT formats, and any CSV or JSON Lines whose
// columns are named.
#pragma once

#include <filesystem>
#include <fstream>
#include <functional>
#include <span>
#include <vector>

#include "workloads/traces/format.hpp"

namespace mla {

struct Request {
  double arrival_s = 0;
  int32_t prompt_tokens = 0;
  int32_t output_tokens = 1;  // each takes one decode step
  uint32_t first_block = 0;   // in Trace::blocks
  uint32_t block_count : 24 = 0;
  uint32_t priority : 8 = 0;  // higher goes first

  bool operator==(const Request&) const = default;
};

struct Trace {
  std::vector<Request> requests;             // by arrival, the first at 0
  std::vector<uint64_t> blocks;              // equal keys mean equal prompts up to the end of that block
  int64_t failed = 0;                        // rows without output tokens, which are left out
  std::optional<TimeUnit> unit;              // in which the times were read, if they were numbers
  std::optional<int32_t> block_tokens = {};  // that one id stands for, if the user or the rows tell

  std::span<const uint64_t> blocks_of(const Request& request) const {
    return std::span(blocks).subspan(request.first_block, request.block_count);
  }
};

inline constexpr size_t kMostRequests = 100'000'000;

// The earliest `most` requests; no more than twice as many are held at once. `source` names the stream in
// messages.
Trace read_trace(std::istream& input, const std::string& source, const TraceFormat& format = {},
                 size_t most = SIZE_MAX);

// Passes on each request's lengths in the file's order, and holds none. The file needs no times.
void scan_lengths(std::istream& input, const std::string& source, const TraceFormat& format,
                  const std::function<void(int32_t prompt_tokens, int32_t output_tokens)>& take);

std::ifstream open_trace(const std::filesystem::path& path);

}  // namespace mla
