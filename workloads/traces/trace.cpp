#include "workloads/traces/trace.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "workloads/traces/cells.hpp"

namespace mla {
namespace {

constexpr int32_t kMooncakeBlockTokens = 512;
constexpr int32_t kBailianBlockTokens = 16;

// Gives `body` the rows, and adds the place to what it rejects.
template <typename Body>
auto with_rows(std::istream& input, const std::string& source, const TraceFormat& format, Body&& body) {
  std::optional<Lines> lines;
  try {
    const auto first = next_filled_line(lines.emplace(input));
    if (!first) reject("the trace is empty; give a header and at least one request");
    const std::string_view start = without_spaces_around(*first);
    if (start == "[" || start.starts_with("[{"))
      reject("this is a JSON array; write JSON Lines, with one object on each line (jq -c '.[]')");
    return body(*(start.starts_with('{') ? json_rows : csv_rows)(*lines, *first, format), *lines);
  } catch (const EarlierLine& error) {
    reject("{}:{}: {}", source, error.line, error.what());
  } catch (const Error& error) {
    reject("{}:{}: {}", source, lines ? std::max<int64_t>(lines->number(), 1) : 1, error.what());
  }
}

[[noreturn]] void refuse_idle_trace() { reject("no request has output tokens; give at least one that does"); }

void keep_earliest(Trace& trace, size_t most) {
  if (!std::ranges::is_sorted(trace.requests, {}, &Request::arrival_s))
    std::ranges::stable_sort(trace.requests, {}, &Request::arrival_s);
  if (trace.requests.size() <= most) return;
  trace.requests.resize(most);
  std::vector<uint64_t> kept;
  for (Request& request : trace.requests) {
    const std::span<const uint64_t> blocks = trace.blocks_of(request);
    request.first_block = static_cast<uint32_t>(kept.size());
    kept.insert(kept.end(), blocks.begin(), blocks.end());
  }
  trace.blocks = std::move(kept);
}

// Tells the tokens that one block id stands for from the prompts' lengths and their counts of ids.
class BlockSizeEvidence {
 public:
  void add(int32_t prompt_tokens, int64_t ids) {
    if (ids == 0) return;
    ++prompts_;
    least_ = std::max(least_, (prompt_tokens + ids - 1) / ids);
    if (ids > 1) most_ = std::min(most_, (prompt_tokens - 1) / (ids - 1));
    for (int power = 0; power <= kMostDoublings; ++power) {
      const bool covers = ids == (prompt_tokens + (1 << power) - 1) >> power;
      by_power_of_two_.at(power).fitting += covers || ids == prompt_tokens >> power ? 1 : 0;
      by_power_of_two_.at(power).covering += covers ? 1 : 0;
    }
  }

  // The size that gives nine in ten prompts their count of ids, with or without one for a last partial block.
  std::optional<int32_t> fitting_size() const {
    if (prompts_ == 0) return std::nullopt;
    if (least_ == most_) return static_cast<int32_t>(least_);
    const int32_t best = 1 << (std::ranges::max_element(by_power_of_two_) - by_power_of_two_.begin());
    return fits(best) ? std::optional(best) : std::nullopt;
  }

  bool fits(int32_t power_of_two) const {
    return 10 * by_power_of_two_.at(std::countr_zero(static_cast<uint32_t>(power_of_two))).fitting >=
           9 * prompts_;
  }

  // Whether every id would name some of its prompt.
  bool allows(int32_t size) const { return size <= most_; }

 private:
  static constexpr int kMostDoublings = 20;

  struct Votes {
    int64_t fitting = 0;
    int64_t covering = 0;  // of those, the prompts with an id for every token

    auto operator<=>(const Votes&) const = default;
  };

  std::array<Votes, kMostDoublings + 1> by_power_of_two_{};
  int64_t prompts_ = 0;
  // Between these lie the sizes at which the ids of every prompt just cover it.
  int64_t least_ = 1;
  int64_t most_ = INT32_MAX;
};

// Where no size fits, the ids may name only each prompt's first blocks, in the size of a known format.
std::optional<int32_t> block_tokens_of(const BlockSizeEvidence& evidence, Publisher publisher) {
  if (const auto fitting = evidence.fitting_size()) return fitting;
  if (publisher == Publisher::kMooncake && evidence.allows(kMooncakeBlockTokens)) return kMooncakeBlockTokens;
  if (publisher == Publisher::kBailian && evidence.allows(kBailianBlockTokens)) return kBailianBlockTokens;
  return std::nullopt;
}

Trace collect(Rows& rows, const Lines& lines, const TraceFormat& format, size_t most) {
  constexpr size_t kMostBlocks = size_t{1} << 30;
  if (rows.names[kTimeColumn].empty())
    reject(
        "no column is a usual name for the arrival time, like timestamp; name it with --columns time=NAME");
  Trace trace;
  ArrivalTimes times(rows, format);
  std::vector<uint64_t> blocks;
  BlockSizeEvidence evidence;
  while (rows.next()) {
    Request request{times.read(lines.number()), tokens_in(rows, kPromptColumn),
                    tokens_in(rows, kOutputColumn), static_cast<uint32_t>(trace.blocks.size())};
    request.priority = priority_in(rows);
    if (request.output_tokens == 0) {
      ++trace.failed;
      continue;
    }
    blocks_in(rows, blocks);
    evidence.add(request.prompt_tokens, std::ssize(blocks));
    request.block_count = blocks.size();  // A line is too short to overflow it.
    if (trace.requests.size() == kMostRequests || trace.blocks.size() > kMostBlocks)
      reject("past the limit of {} requests or {} blocks; take fewer with --requests", kMostRequests,
             kMostBlocks);
    trace.requests.push_back(request);
    trace.blocks.insert(trace.blocks.end(), blocks.begin(), blocks.end());
    if (trace.requests.size() / 2 >= most) keep_earliest(trace, most);
  }
  trace.block_tokens =
      format.block_tokens ? format.block_tokens : block_tokens_of(evidence, publisher_of(rows));
  if (evidence.fitting_size() && !evidence.fits(kMooncakeBlockTokens))
    times.doubt_mooncake(1, fmt::format("blocks of {} tokens", *evidence.fitting_size()));
  times.check_settled();
  keep_earliest(trace, most);
  if (trace.requests.empty()) refuse_idle_trace();
  const double start_s = trace.requests.front().arrival_s;
  for (Request& request : trace.requests) request.arrival_s -= start_s;
  if (!times.are_dates()) trace.unit = times.unit();
  return trace;
}

}  // namespace

Trace read_trace(std::istream& input, const std::string& source, const TraceFormat& format, size_t most) {
  try {
    return with_rows(input, source, format,
                     [&](Rows& rows, const Lines& lines) { return collect(rows, lines, format, most); });
  } catch (const MonthComesFirst&) {
    input.clear();
    if (!input.seekg(0)) reject("{}: its dates have the month first; give --date-order mdy", source);
    TraceFormat settled = format;
    settled.date_order = DateOrder::kMonthFirst;
    return read_trace(input, source, settled, most);
  }
}

void scan_lengths(std::istream& input, const std::string& source, const TraceFormat& format,
                  const std::function<void(int32_t, int32_t)>& take) {
  with_rows(input, source, format, [&](Rows& rows, const Lines& lines) {
    ArrivalTimes times(rows, format);
    bool found = false;
    while (rows.next()) {
      // A time that is none gives away a row that is no request, such as a total.
      if (!rows.names[kTimeColumn].empty()) times.read(lines.number(), false);
      const int32_t prompt_tokens = tokens_in(rows, kPromptColumn);
      const int32_t output_tokens = tokens_in(rows, kOutputColumn);
      if (output_tokens > 0) take(prompt_tokens, output_tokens);
      found = found || output_tokens > 0;
    }
    if (!found) refuse_idle_trace();
  });
}

std::ifstream open_trace(const std::filesystem::path& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) reject("{}: it is a folder; give a file", path.string());
  std::ifstream file(path, std::ios::binary);
  if (!file) reject("{}: cannot read: {}", path.string(), std::strerror(errno));
  return file;
}

}  // namespace mla
