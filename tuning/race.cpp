#include "tuning/race.hpp"

#include <algorithm>

namespace mla {
namespace {

constexpr double kClearLoss = 1.5;

double best_screening_us(const std::vector<CandidateRecord>& records) {
  double best = INFINITY;
  for (const CandidateRecord& record : records) {
    if (record.works()) best = std::min(best, record.screening_us());
  }
  return best;
}

// Half the places go by time. The rest go to the likeliest of those close behind, which are the ones that
// neighbouring shapes can share.
std::vector<CandidateRecord*> pick_finalists(const Race& race, std::vector<CandidateRecord>& records) {
  const double limit_us = best_screening_us(records) * (1 + race.rules.finalist_margin);
  std::vector<CandidateRecord*> close;
  for (CandidateRecord& record : records) {
    if (record.works() && record.screening_us() <= limit_us) close.push_back(&record);
  }
  std::vector<CandidateRecord*> finalists = close;
  std::ranges::stable_sort(finalists, {}, &CandidateRecord::screening_us);
  finalists.resize(std::min(finalists.size(), (race.rules.most_finalists + 1) / 2));
  const auto admit = [&](CandidateRecord* record) {
    if (std::ranges::find(finalists, record) == finalists.end()) finalists.push_back(record);
  };
  for (CandidateRecord* record : close) {
    if (finalists.size() < race.rules.most_finalists) admit(record);
  }
  for (CandidateRecord& record : records) {
    if (record.works() && race.seeded.contains(record.candidate)) admit(&record);
  }
  for (const std::vector<Candidate>& group : race.published) {
    std::vector<CandidateRecord*> members;
    for (CandidateRecord& record : records) {
      if (record.works() && std::ranges::count(group, record.candidate) > 0) members.push_back(&record);
    }
    if (!members.empty()) admit(std::ranges::min(members, {}, &CandidateRecord::screening_us));
  }
  return finalists;
}

// On a busy machine the finalists may have been lucky in their screening. This is the fastest of the others,
// if the best finalist has turned out clearly slower.
CandidateRecord* find_overlooked(std::vector<CandidateRecord>& records) {
  const CandidateRecord* best = best_of(records);
  CandidateRecord* found = nullptr;
  double limit_us = best == nullptr ? 0 : best->time_us() / kClearLoss;
  for (CandidateRecord& record : records) {
    if (!record.works() || record.is_finalist() || record.screening_us() >= limit_us) continue;
    found = &record;
    limit_us = record.screening_us();
  }
  return found;
}

}  // namespace

RaceRules RaceRules::for_backend(int backend) {
  if (backend == MLA_BACKEND_CPU) {
    return {.most_finalists = 4,
            .finalist_margin = 0.15,
            .screening = {.least = 1, .most = 5, .budget_us = 50e3},
            .finals = {.least = 1, .most = 7, .budget_us = 100e3},
            .ranking = {.least = 1, .most = 5, .budget_us = 50e3}};
  }
  return {.most_finalists = 10,
          .finalist_margin = 0.04,
          .screening = {.least = 1, .most = 3, .budget_us = 4e3},
          .finals = {.least = 2, .most = 5, .budget_us = 10e3},
          .ranking = {.least = 2, .most = 3, .budget_us = 3e3}};
}

void Race::run(Bench& bench, std::vector<CandidateRecord>& records) const {
  const auto mark_wrong_builds = [&] {
    for (CandidateRecord& record : records) record.wrong_build = wrong_build(record.candidate);
  };
  const auto add = [&](CandidateRecord& record, int round, Trial trial) {
    trial.round = round;
    on_trial(trial);
    record.trials.push_back(std::move(trial));
    if (record.trials.back().status == Status::kIncorrect) mark_wrong_builds();
  };
  // The edges are part of the last round, so that no finalist is stored without them.
  const auto measure = [&](CandidateRecord& record, int round, const Effort& effort) {
    Trial trial = bench.measure(record.candidate, effort);
    if (round == kLastRound && trial.status == Status::kOk)
      trial = check_edges(record.candidate).value_or(trial);
    add(record, round, std::move(trial));
  };

  mark_wrong_builds();
  for (CandidateRecord& record : records) {
    if (!record.is_finalist()) continue;
    if (auto failure = check_edges(record.candidate)) add(record, kLastRound, std::move(*failure));
  }

  for (CandidateRecord& record : records) {
    const double best_us = best_screening_us(records);
    if (!record.trials.empty() || (best_us < INFINITY && out_of_time())) continue;
    Sampling sampling = depth == Depth::kFull ? rules.screening : rules.ranking;
    sampling.give_up_us = kClearLoss * best_us;
    measure(record, 0, {.validate = depth == Depth::kFull, .new_data = false, .sampling = sampling});
  }
  for (CandidateRecord& record : records) {
    if (depth == Depth::kConfirm && record.works() && !record.is_finalist())
      measure(record, kLastRound, {.validate = false, .new_data = false, .sampling = rules.ranking});
  }
  if (depth != Depth::kFull) return;

  const auto run_finals = [&](const std::vector<CandidateRecord*>& finalists) {
    for (int round = 1; round <= kLastRound; ++round) {
      const bool last = round == kLastRound;
      for (CandidateRecord* record : finalists) {
        const bool needed = record == finalists.front();
        if (!record->works() || record->has_round(round) || (!needed && out_of_time())) continue;
        measure(*record, round, {.validate = last, .new_data = last, .sampling = rules.finals});
      }
    }
  };

  // A finalist that fails makes room for another.
  for (bool all_passed = false; !all_passed;) {
    const std::vector<CandidateRecord*> finalists = pick_finalists(*this, records);
    run_finals(finalists);
    all_passed = std::ranges::all_of(finalists, &CandidateRecord::works);
  }
  while (CandidateRecord* overlooked = out_of_time() ? nullptr : find_overlooked(records))
    run_finals({overlooked});
}

}  // namespace mla
