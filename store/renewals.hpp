// A renewal measures a suite afresh. It may take several runs, and replaces nothing until it is finished.
#pragma once

#include "store/store.hpp"

namespace mla {

struct Renewal {
  int64_t begun_by;  // a run
  bool finished;
};

void join_renewal(const Store& store, const Run& run, int64_t begun_by);
void finish_renewal(const Store& store, int64_t begun_by);

std::map<int64_t, Renewal> renewals_by_run(const Store& store, const Series& series);

// The unfinished renewal that the series' latest tune of a suite of this name was part of.
std::optional<int64_t> renewal_to_continue(const Store& store, const Series& series,
                                           const std::string& suite);

}  // namespace mla
