#include "harness/edges.hpp"

#include <algorithm>
#include <set>

#include "base/files.hpp"

namespace mla {
namespace {

// Past several tiles of any kernel, and a multiple of none.
constexpr int32_t kPrimeLength = 331;

// The reference for the edges of a larger page would take too long.
constexpr int32_t kLargestPage = 8192;
constexpr int32_t kLargestBorder = 1 << 16;

std::vector<int32_t> odd_lengths(const mla_geometry& geometry) {
  const int32_t page = std::min(geometry.page_size, kLargestPage);
  // That many entries of a second cache too, and that many for an indexer or a list of blocks to leave out.
  const int64_t chosen = is_sparse(geometry) ? 0 : std::min(geometry.topk, kLargestBorder);
  const int64_t longest = (kPrimeLength + chosen) * std::max(geometry.compress, 1);
  std::vector lengths{page + 1, 1, 0, static_cast<int32_t>(std::min<int64_t>(longest, MLA_MAX_KV_LEN)),
                      page - 1};
  // The last new token ends a chunk, or opens one.
  if (geometry.chunk > 0 && geometry.chunk <= kLargestBorder) {
    const int32_t border = RankShare::of(geometry).held(geometry.chunk);
    lengths.insert(lengths.end(), {border, border + 1});
  }
  return lengths;
}

// A sequence that is not empty holds its new tokens.
EdgeCall call_on(Problem problem, std::vector<int32_t> lengths, int32_t q_len, IndexForm form) {
  if (has_lists(problem.geometry) || problem.geometry.sinks != 0) problem.lists = kIrregularLists;
  if (is_sparse(problem.geometry))
    form = form == IndexForm::kBlockTable ? IndexForm::kPaddedLists : IndexForm::kCutLists;
  const int32_t unit = form == IndexForm::kWholePages ? problem.geometry.page_size : 1;
  for (int32_t& length : lengths) length = length == 0 ? 0 : round_up(std::max(length, q_len), unit);
  problem.batch = static_cast<int32_t>(lengths.size());
  problem.kv_len = std::max(std::ranges::max(lengths), q_len);
  problem.q_len = q_len;
  problem.ragged = false;
  problem.kv_capacity = 0;
  problem.each = std::move(lengths);
  return {problem, problem.step(), form};
}

}  // namespace

std::string EdgeCall::text() const {
  constexpr size_t kMostShown = 5;
  const std::span listed(problem.each.data(), std::min(problem.each.size(), kMostShown));
  return fmt::format("lengths {}{} with q_len {}, given by {}", fmt::join(listed, ", "),
                     listed.size() < problem.each.size() ? " and so on" : "", problem.q_len,
                     kIndexForms.of(form));
}

std::vector<EdgeCall> edge_calls(const Problem& problem) {
  std::vector<int32_t> lengths = odd_lengths(problem.geometry);
  std::vector calls{call_on(problem, lengths, problem.q_len, IndexForm::kBlockTable)};

  // As a captured graph runs it.
  std::ranges::reverse(lengths);
  EdgeCall& unhinted = calls.emplace_back(call_on(problem, lengths, problem.q_len, IndexForm::kWideIndptr));
  unhinted.step.max_kv_len = MLA_ANY_LENGTH;
  unhinted.step.total_kv_len = MLA_ANY_LENGTH;

  const int32_t page = problem.geometry.page_size;
  const bool pages_tell_lengths = stored_rows(problem.geometry, page) == page;
  if (page <= kLargestPage && pages_tell_lengths)
    calls.push_back(call_on(problem, {1, 0, page + 1}, problem.q_len, IndexForm::kWholePages));
  // A kernel that refuses the most still serves those up to its own limit.
  const int32_t most = kReach * problem.q_len;
  const int32_t least = ceil_div(problem.q_len, kReach);
  for (const int32_t q_len :
       std::set{least, std::min(most, MLA_BASIC_Q_LEN), std::min(most, MLA_MAX_Q_LEN)}) {
    if (q_len != problem.q_len)
      calls.push_back(call_on(problem, {1, 0, lengths.back()}, q_len, IndexForm::kBlockTable));
  }
  return calls;
}

std::vector<EdgeCall> edge_calls_within(const Problem& problem) {
  const std::vector<int32_t> odd = odd_lengths(problem.geometry);
  std::vector<EdgeCall> calls;
  for (const IndexForm form : {IndexForm::kBlockTable, IndexForm::kWideIndptr}) {
    for (size_t next = 0; next < odd.size();) {
      std::vector<int32_t> lengths(problem.batch);
      for (int32_t& length : lengths) length = std::min(odd[next++ % odd.size()], problem.kv_len);
      calls.emplace_back(call_on(problem, lengths, problem.q_len, form)).step = problem.step();
    }
  }
  const std::vector equal(problem.batch, std::min(kPrimeLength, problem.kv_len));
  calls.emplace_back(call_on(problem, equal, problem.q_len, IndexForm::kBlockTable)).step = problem.step();
  return calls;
}

std::string edge_key(const Problem& problem, const Candidate& candidate, const std::string& kernel_hash,
                     const DeviceDescription& device) {
  return content_hash(fmt::format("{}\n{}\n{}\n{}\n{}\n{}", json_text(geometry_json(problem.geometry)),
                                  problem.q_len, candidate.text(), kernel_hash, device.fingerprint(),
                                  device.driver));
}

}  // namespace mla
