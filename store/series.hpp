// Which label, device and mode a command means.
#pragma once

#include "store/store.hpp"

namespace mla {

inline constexpr const char* kDefaultLabel = "default";

// The latest run with trials of each series, oldest first.
std::vector<RunRecord> latest_runs(const Store& store);

// Of the series that the filter admits: label `default` in mode `graph`, or else the only label, in `graph`
// if it has that. Rejects any other doubt, so that no experiment is taken by accident.
std::optional<RunRecord> choose_series(std::vector<RunRecord> latest, const TableFilter& filter,
                                       const std::string& database);

// For a message.
std::string series_list(const std::vector<RunRecord>& latest);

}  // namespace mla
