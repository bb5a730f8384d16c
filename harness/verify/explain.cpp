#include "harness/verify/explain.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <set>

#include "harness/inputs/synthetic.hpp"
#include "harness/verify/lost_tokens.hpp"

namespace mla {
namespace {

constexpr size_t kMostListedItems = 6;

// What is known of the call, whether it was generated or read. In a sparse one, each query token is a
// sequence.
struct CheckedCall {
  mla_geometry geometry;
  double sm_scale;
  std::vector<int32_t> kv_lens;  // of all sequences
  std::vector<int32_t> q_lens;
  std::vector<int32_t> checked;
  std::function<ReferenceSequence(int sequence)> open;
  std::function<bool(const RowPlace&)> is_planted = [](const RowPlace&) { return false; };
};

std::string some_of(std::vector<std::string> items) {
  const size_t count = items.size();
  if (count <= kMostListedItems) return fmt::format("{}", fmt::join(items, ", "));
  items.resize(kMostListedItems);
  return fmt::format("{} and {} more", fmt::join(items, ", "), count - kMostListedItems);
}

// "head 3", "heads 0-3, 8", "all 16 heads" or "40 heads from 2 to 120".
std::string subset_text(const std::string& noun, const std::set<int>& some, int all) {
  if (some.size() == 1) return fmt::format("{} {}", noun, *some.begin());
  if (std::ssize(some) == all) return fmt::format("all {} {}s", all, noun);
  std::vector<std::string> runs;
  for (auto first = some.begin(); first != some.end(); ++first) {
    const int from = *first;
    while (some.contains(*first + 1)) ++first;
    runs.push_back(from == *first ? std::to_string(from) : fmt::format("{}-{}", from, *first));
  }
  if (runs.size() <= kMostListedItems) return fmt::format("{}s {}", noun, fmt::join(runs, ", "));
  return fmt::format("{} {}s from {} to {}", some.size(), noun, *some.begin(), *some.rbegin());
}

class Explanation {
 public:
  Explanation(CheckedCall call, const Judged& judged) : call_(std::move(call)), judged_(judged) {
    std::vector<std::pair<int, int>> tokens;
    for (const int32_t sequence : call_.checked) {
      for (int query = 0; query < call_.q_lens[sequence]; ++query) tokens.emplace_back(sequence, query);
    }
    for (const auto& [index, fault] : judged.verdict.wrong_rows) {
      const auto [sequence, query] = tokens.at(index / geometry_.heads);
      rows_.push_back(
          {index, sequence, query, static_cast<int>(index % geometry_.heads), fault, error_of(index)});
    }
    std::ranges::stable_sort(rows_, std::greater(), &Row::error);
  }

  std::string text() const {
    const Observed& observed = judged_.observed;
    const std::string& fault = judged_.verdict.fault;
    if (rows_.empty()) {
      const bool is_elsewhere = observed.not_finite != 0 && observed.guards_intact && is_sampled();
      return is_elsewhere ? fmt::format("{}, none of them in the {} {}s that are judged", fault,
                                        call_.checked.size(), unit_)
                          : fault;
    }
    const bool is_of_the_whole = observed.not_finite != 0 || !observed.guards_intact;
    return (is_of_the_whole ? fault : fmt::format("{} {}", place_of(rows_.front()), rows_.front().fault)) +
           ". " + extent() + cause();
  }

 private:
  struct Row {
    size_t index;
    int sequence;
    int query;
    int head;
    std::string fault;
    double error;
  };

  bool is_sampled() const { return call_.checked.size() < call_.kv_lens.size(); }

  std::vector<double> got(size_t row) const {
    std::vector<double> values(geometry_.v_dim);
    for (size_t column = 0; column < values.size(); ++column)
      values[column] =
          decode_half(output_dtype(geometry_), judged_.observed.out[row * values.size() + column]);
    return values;
  }

  std::span<const double> wanted(size_t row) const {
    return std::span(judged_.expected.out).subspan(row * geometry_.v_dim, geometry_.v_dim);
  }

  // Each column's error over the size of the row, which is infinite where it is no number.
  std::vector<double> column_errors(size_t row) const {
    const std::span<const double> want = wanted(row);
    const double size = std::sqrt(std::inner_product(want.begin(), want.end(), want.begin(), 0.0));
    std::vector<double> errors = got(row);
    for (size_t column = 0; column < errors.size(); ++column) {
      const double error = std::abs(errors[column] - want[column]) / (size > 0 ? size : 1);
      errors[column] = std::isnan(error) ? INFINITY : error;
    }
    return errors;
  }

  double error_of(size_t row) const {
    const std::vector<double> errors = column_errors(row);
    return std::sqrt(std::inner_product(errors.begin(), errors.end(), errors.begin(), 0.0));
  }

  std::string sequence_text(int sequence) const {
    const int32_t length = call_.kv_lens[sequence];
    if (is_sparse(geometry_)) return fmt::format("{} ({} listed)", sequence, length);
    return fmt::format("{} ({} token{})", sequence, length, length == 1 ? "" : "s");
  }

  std::string place_of(const Row& row) const {
    return fmt::format("head {} of {}{} {}", row.head,
                       call_.q_lens[row.sequence] > 1 ? fmt::format("new token {} of ", row.query) : "",
                       unit_, sequence_text(row.sequence));
  }

  // Those whose mean squared error, had every column as much, would fail the gate twice over.
  std::set<int> wrong_columns() const {
    std::vector<double> sums(geometry_.v_dim);
    for (const Row& row : rows_) {
      const std::vector<double> errors = column_errors(row.index);
      for (size_t column = 0; column < sums.size(); ++column) sums[column] += errors[column] * errors[column];
    }
    std::set<int> columns;
    for (int column = 0; column < geometry_.v_dim; ++column) {
      if (std::sqrt(sums[column] * geometry_.v_dim / std::ssize(rows_)) > 2 * judged_.gate.rel_error)
        columns.insert(column);
    }
    return columns;
  }

  std::string extent() const {
    std::set<int> sequences;
    std::set<int> queries;
    std::set<int> heads;
    for (const Row& row : rows_) {
      sequences.insert(row.sequence);
      queries.insert(row.query);
      heads.insert(row.head);
    }
    std::vector<std::string> named;
    named.reserve(sequences.size());
    for (const int sequence : sequences) named.push_back(sequence_text(sequence));
    std::vector parts{fmt::format("{}{} {}", unit_, named.size() > 1 ? "s" : "", some_of(named))};
    if (const int q_len = std::ranges::max(call_.q_lens); q_len > 1)
      parts.push_back(subset_text("new token", queries, q_len));
    parts.push_back(subset_text("head", heads, geometry_.heads));
    if (rows_.front().error <= judged_.gate.rel_error) {
      parts.emplace_back("no column by much");
    } else {
      const std::set<int> columns = wrong_columns();
      parts.push_back(columns.empty() ? "every column a little"
                                      : subset_text("column", columns, geometry_.v_dim));
    }
    const std::string sample =
        is_sampled() ? fmt::format(", from {} of {} {}s", call_.checked.size(), call_.kv_lens.size(), unit_)
                     : "";
    return fmt::format("Wrong in {} of {} rows{}: {}", rows_.size(),
                       judged_.expected.out.size() / geometry_.v_dim, sample, fmt::join(parts, "; "));
  }

  const char* landmark(int position, int kv_len) const {
    if (position == kv_len - 1) return "the last, ";
    if (position == 0) return "the first, ";
    if (geometry_.page_size == 1) return "";
    if (position % geometry_.page_size == 0) return "first of its page, ";
    return (position + 1) % geometry_.page_size == 0 ? "last of its page, " : "";
  }

  std::string tokens_text(const Row& row, const RowAccount& account) const {
    constexpr size_t kMostNamed = 3;
    const int kv_len = call_.kv_lens[row.sequence];
    const int kv_head = row.head / group_size(geometry_);
    std::vector<std::string> deeds;
    for (const bool masked : {false, true}) {
      std::vector<std::string> named;
      std::set<int> positions;
      for (const auto& [position, weight, is_masked] : account.tokens) {
        if (is_masked != masked) continue;
        positions.insert(position);
        if (named.size() == kMostNamed) continue;
        const bool planted = call_.is_planted({row.sequence, kv_len, position, kv_head});
        named.push_back(fmt::format("{}token {} ({}weight {:.2g})", planted ? "planted " : "", position,
                                    landmark(position, kv_len), weight));
      }
      if (named.empty()) continue;
      const std::string all =
          positions.size() > named.size() ? subset_text("token", positions, kv_len) + ", above all " : "";
      deeds.push_back(
          fmt::format("{} {}{}", masked ? "saw through the mask to" : "missed", all, fmt::join(named, ", ")));
    }
    return fmt::format("{}", fmt::join(deeds, ", and "));
  }

  static std::string entries_text(const ReferenceSequence& token, const RowAccount& account) {
    std::vector<std::string> deeds;
    deeds.reserve(account.tokens.size());
    for (const auto& [position, weight, is_doubled] : account.tokens) {
      const bool in_first = position < token.first_list_length;
      deeds.push_back(fmt::format("{} entry {}{} (weight {:.2g})", is_doubled ? "doubled" : "missed",
                                  in_first ? position : position - token.first_list_length,
                                  in_first ? "" : " of the second list", weight));
    }
    return some_of(deeds);
  }

  std::string cause_in(const Row& row) const {
    if (row.error <= judged_.gate.rel_error) {
      const std::vector<float>& lse = judged_.observed.lse;
      const bool in_base_2 =
          !lse.empty() && std::abs(lse[row.index] * std::numbers::ln2 - judged_.expected.lse[row.index]) <=
                              judged_.gate.lse_absolute;
      return in_base_2 ? "the log-sum-exp is in base 2, and must be in base e" : "";
    }
    const std::vector<double> values = got(row.index);
    if (std::ranges::count(values, 0.0) == std::ssize(values)) return "the output is all zeros";
    const ReferenceSequence sequence = call_.open(row.sequence);
    const std::optional<RowAccount> account =
        account_for_row(geometry_, call_.sm_scale, sequence, row.query, row.head, values, wanted(row.index),
                        judged_.gate.rel_error);
    if (!account) return "";
    return fmt::format(
        "{}, which leaves an error of {:.2g}",
        account->tokens.empty()
            ? fmt::format("the output is the reference times {:.3g}", account->factor)
            : "it " + (is_sparse(geometry_) ? entries_text(sequence, *account) : tokens_text(row, *account)),
        account->error);
  }

  // Each try reads a whole sequence again.
  std::string cause() const {
    constexpr size_t kMostTries = 3;
    for (size_t next = 0; next < std::min(rows_.size(), kMostTries); ++next) {
      const std::string found = cause_in(rows_[next]);
      if (!found.empty()) return fmt::format(". In {} {}", place_of(rows_[next]), found);
    }
    return "";
  }

  CheckedCall call_;
  const mla_geometry& geometry_ = call_.geometry;
  const char* unit_ = is_sparse(geometry_) ? "query token" : "sequence";
  const Judged& judged_;
  std::vector<Row> rows_;  // the worst first
};

CheckedCall query_tokens_of(const GeneratedCall& call, const std::vector<int32_t>& kv_lens) {
  const Problem& problem = call.problem;
  const int q_len = problem.q_len;
  const auto open = [&, q_len](int token) {
    return reference_sequences(problem, call.seed, token / q_len, kv_lens[token / q_len], call.kind)
        .at(token % q_len);
  };
  const size_t tokens = kv_lens.size() * q_len;
  CheckedCall checked{
      problem.geometry, problem.sm_scale, std::vector(tokens, 0), std::vector(tokens, 1), {}, open};
  for (const int32_t sequence : call.sampled) {
    for (int token = sequence * q_len; token < (sequence + 1) * q_len; ++token) {
      checked.checked.push_back(token);
      checked.kv_lens[token] = open(token).kv_len;
    }
  }
  return checked;
}

}  // namespace

std::string explain(const GeneratedCall& call, const Judged& judged) {
  if (judged.verdict.passed()) return "";
  const Problem& problem = call.problem;
  const Generator generator = make_generator(problem, call.seed);
  const std::vector<int32_t> kv_lens = problem.kv_lens();
  if (is_sparse(problem.geometry)) return Explanation(query_tokens_of(call, kv_lens), judged).text();
  return Explanation({problem.geometry, problem.sm_scale, kv_lens, std::vector(problem.batch, problem.q_len),
                      call.sampled,
                      [&](int sequence) {
                        return reference_sequences(problem, call.seed, sequence, kv_lens[sequence], call.kind)
                            .front();
                      },
                      [&](const RowPlace& place) { return generator.is_planted(place); }},
                     judged)
      .text();
}

std::string explain(const Case& data, const Judged& judged) {
  if (judged.verdict.passed()) return "";
  CheckedCall call{data.geometry, data.sm_scale, data.kv_lens, {}, {}, [&](int sequence) {
                     return reference_sequence(data, sequence);
                   }};
  for (int sequence = 0; sequence < std::ssize(data.kv_lens); ++sequence) {
    call.q_lens.push_back(data.qo_indptr[sequence + 1] - data.qo_indptr[sequence]);
    call.checked.push_back(sequence);
  }
  return Explanation(std::move(call), judged).text();
}

}  // namespace mla
