#include "tuning/race.hpp"

#include <algorithm>

namespace mla {
namespace {

constexpr double kClearLoss = 1.5;

double best_screening_us(const std::vector<Standing>& field) {
  double best = INFINITY;
  for (const Standing& standing : field) {
    if (standing.works()) best = std::min(best, standing.screening_us());
  }
  return best;
}

// Half the places go by time. The rest go to the likeliest of those close behind, which are the ones that
// neighbouring shapes can share. The fastest of all is a finalist whatever its handicap.
std::vector<Standing*> pick_finalists(const Race& race, std::vector<Standing>& field) {
  std::vector<Standing*> close;
  for (Standing& standing : field) {
    if (standing.works()) close.push_back(&standing);
  }
  if (close.empty()) return {};
  Standing* fastest = std::ranges::min(close, {}, &Standing::screening_us);
  const auto weighed_us = [&](const Standing* standing) {
    return standing->screening_us() * race.handicap(standing->candidate);
  };
  const double limit_us =
      weighed_us(std::ranges::min(close, {}, weighed_us)) * (1 + race.rules.finalist_margin);
  std::erase_if(close, [&](const Standing* standing) { return weighed_us(standing) > limit_us; });
  std::vector<Standing*> finalists = close;
  std::ranges::stable_sort(finalists, {}, weighed_us);
  finalists.resize(std::min(finalists.size(), (race.rules.most_finalists + 1) / 2));
  const auto admit = [&](Standing* standing) {
    if (std::ranges::find(finalists, standing) == finalists.end()) finalists.push_back(standing);
  };
  admit(fastest);
  for (Standing* standing : close) {
    if (finalists.size() < race.rules.most_finalists) admit(standing);
  }
  for (Standing& standing : field) {
    if (standing.works() && race.seeded.contains(standing.candidate)) admit(&standing);
  }
  for (const std::vector<Candidate>& group : race.published) {
    std::vector<Standing*> members;
    for (Standing& standing : field) {
      if (standing.works() && std::ranges::count(group, standing.candidate) > 0) members.push_back(&standing);
    }
    if (!members.empty()) admit(std::ranges::min(members, {}, &Standing::screening_us));
  }
  return finalists;
}

// On a busy machine the finalists may have been lucky in their screening. This is the fastest of the others,
// if the best finalist has turned out clearly slower.
Standing* find_overlooked(std::vector<Standing>& field) {
  const Standing* best = best_of(field);
  Standing* found = nullptr;
  double limit_us = best == nullptr ? 0 : best->time_us() / kClearLoss;
  for (Standing& standing : field) {
    if (!standing.works() || standing.is_finalist() || standing.screening_us() >= limit_us) continue;
    found = &standing;
    limit_us = standing.screening_us();
  }
  return found;
}

}  // namespace

RaceRules RaceRules::for_backend(int backend) {
  if (backend == MLA_BACKEND_CPU) {
    return {.most_finalists = 4,
            .finalist_margin = 0.15,
            .screening = {.least = 1, .most = 5, .budget_us = 50e3},
            .finals = {.least = 1, .most = 7, .budget_us = 100e3}};
  }
  return {.most_finalists = 10,
          .finalist_margin = 0.04,
          .screening = {.least = 1, .most = 3, .budget_us = 4e3},
          .finals = {.least = 2, .most = 5, .budget_us = 10e3}};
}

void Race::run(Bench& bench, std::vector<Standing>& field) const {
  const auto mark_wrong_builds = [&] {
    for (Standing& standing : field) standing.wrong_build = wrong_build(standing.candidate);
  };
  const auto add = [&](Standing& standing, int round, Trial trial) {
    trial.round = round;
    record(trial);
    standing.trials.push_back(std::move(trial));
    if (standing.trials.back().status == Status::kIncorrect) mark_wrong_builds();
  };
  // The edges are part of the last round, so that no finalist is stored without them.
  const auto measure = [&](Standing& standing, int round, const Effort& effort) {
    Trial trial = bench.measure(standing.candidate, effort);
    if (round == kLastRound && trial.status == Status::kOk)
      trial = check_edges(standing.candidate).value_or(trial);
    add(standing, round, std::move(trial));
  };

  mark_wrong_builds();
  for (Standing& standing : field) {
    if (!standing.is_finalist()) continue;
    if (auto failure = check_edges(standing.candidate)) add(standing, kLastRound, std::move(*failure));
  }

  for (Standing& standing : field) {
    const double best_us = best_screening_us(field);
    if (!standing.trials.empty() || (best_us < INFINITY && out_of_time())) continue;
    Sampling sampling = rules.screening;
    sampling.give_up_us = kClearLoss * best_us;
    measure(standing, 0, {.validate = true, .new_data = false, .sampling = sampling});
  }

  const auto run_finals = [&](const std::vector<Standing*>& finalists) {
    for (int round = 1; round <= kLastRound; ++round) {
      const bool last = round == kLastRound;
      for (Standing* standing : finalists) {
        const bool needed = standing == finalists.front();
        if (!standing->works() || standing->has_round(round) || (!needed && out_of_time())) continue;
        measure(*standing, round, {.validate = last, .new_data = last, .sampling = rules.finals});
      }
    }
  };

  // A finalist that fails makes room for another.
  for (bool all_passed = false; !all_passed;) {
    const std::vector<Standing*> finalists = pick_finalists(*this, field);
    run_finals(finalists);
    all_passed = std::ranges::all_of(finalists, &Standing::works);
  }
  while (Standing* overlooked = out_of_time() ? nullptr : find_overlooked(field)) run_finals({overlooked});
}

}  // namespace mla
