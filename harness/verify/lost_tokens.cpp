#include "harness/verify/lost_tokens.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness/verify/sight.hpp"

namespace mla {
namespace {

constexpr size_t kMostSuspects = 256;
constexpr size_t kMostListedSuspects = 4096;  // A flat head has no heaviest entries.
constexpr size_t kMostSteps = 256;

struct Suspect {
  StrayToken token;
  std::vector<double> change;  // of the row, if it is blamed or cleared
  bool blamed = false;
};

double dot_of(std::span<const double> first, std::span<const double> second) {
  return std::inner_product(first.begin(), first.end(), second.begin(), 0.0);
}

// The relative distance at the best size of `model`, since a kernel may or may not count a lost token in its
// sum of weights.
double error_at_best_size(std::span<const double> got, std::span<const double> model) {
  const double along = dot_of(got, model);
  if (along <= 0) return 1;
  return std::sqrt(std::max(0.0, 1 - along / dot_of(got, got) * along / dot_of(model, model)));
}

// The heaviest tokens of the row, with those that only the sequence's other rows may see.
std::vector<Suspect> suspects_of(const mla_geometry& geometry, double sm_scale,
                                 const ReferenceSequence& sequence, int query, int head) {
  const int kv_head = head / group_size(geometry);
  const Sight sight(geometry, sequence);
  const int begin = sight.first_position();
  const auto queries =
      std::span(sequence.queries)
          .subspan((static_cast<size_t>(query) * geometry.heads + head) * geometry.qk_dim, geometry.qk_dim);
  std::vector<StrayToken> tokens(sequence.kv_len - begin);
#pragma omp parallel for
  for (int position = begin; position < sequence.kv_len; ++position) {
    std::array<double, kMaxDim> key;
    sequence.read(Side::kKey, position, kv_head, key.data());
    const int times = sight.times_seen(query, kv_head, position);
    tokens[position - begin] = {
        position, score_of(geometry, sm_scale, dot_of(queries, key)) + std::log(std::max(times, 1)),
        times == 0};
  }
  std::erase_if(tokens, [&](const StrayToken& token) {
    return !std::isfinite(token.weight) || sequence.skips(token.position);
  });
  if (tokens.empty()) return {};
  std::ranges::sort(tokens, std::greater(), &StrayToken::weight);
  const double peak = tokens.front().weight;
  double total = sequence.sinks.empty() ? 0 : std::exp(sequence.sinks[head] - peak);
  for (StrayToken& token : tokens) {
    token.weight = std::exp(token.weight - peak);
    if (!token.masked) total += token.weight;
  }
  tokens.resize(
      total > 0 ? std::min(tokens.size(), sequence.listed.empty() ? kMostSuspects : kMostListedSuspects) : 0);
  for (size_t next = sequence.listed.empty() ? 0 : tokens.size(); next > 0; --next)
    tokens.push_back({tokens[next - 1].position, tokens[next - 1].weight, true});

  std::vector<Suspect> suspects;
  for (StrayToken token : tokens) {
    token.weight /= total;
    std::vector<double> value(kMaxDim);
    sequence.read(geometry.op == MLA_OP_MLA ? Side::kKey : Side::kValue, token.position, kv_head,
                  value.data());
    value.resize(geometry.v_dim);
    value.shrink_to_fit();
    for (double& column : value) column *= token.masked ? token.weight : -token.weight;
    suspects.push_back({token, std::move(value)});
  }
  return suspects;
}

std::vector<double> changed_by(std::vector<double> model, const Suspect& suspect) {
  for (size_t column = 0; column < model.size(); ++column)
    model[column] += suspect.blamed ? -suspect.change[column] : suspect.change[column];
  return model;
}

}  // namespace

std::optional<RowAccount> account_for_row(const mla_geometry& geometry, double sm_scale,
                                          const ReferenceSequence& sequence, int query, int head,
                                          std::span<const double> got, std::span<const double> wanted,
                                          double allowed) {
  const double factor = std::sqrt(dot_of(got, got) / dot_of(wanted, wanted));
  if (!std::isnormal(factor)) return std::nullopt;
  const double first_error = error_at_best_size(got, wanted);
  if (first_error <= allowed / 2) return RowAccount{{}, factor, first_error};

  // By chance a token takes about 1 / v_dim of the squared error away, so a step must do much better.
  const double least_gain = std::sqrt(1 - 8.0 / geometry.v_dim);
  std::vector<Suspect> suspects = suspects_of(geometry, sm_scale, sequence, query, head);
  std::vector<double> model(wanted.begin(), wanted.end());
  double error = first_error;
  for (size_t step = 0; step < std::min(suspects.size(), kMostSteps) && error > allowed / 2; ++step) {
    Suspect* best = nullptr;
    double best_error = least_gain * error;
    for (Suspect& suspect : suspects) {
      const double tried = error_at_best_size(got, changed_by(model, suspect));
      if (tried < best_error) std::tie(best, best_error) = std::pair(&suspect, tried);
    }
    if (best == nullptr) break;
    model = changed_by(model, *best);
    best->blamed = !best->blamed;
    error = best_error;
  }
  if (error > first_error / (error <= allowed ? 2 : 4)) return std::nullopt;
  RowAccount account{{}, 1, error};
  for (const Suspect& suspect : suspects) {
    if (suspect.blamed) account.tokens.push_back(suspect.token);
  }
  return account;
}

}  // namespace mla
