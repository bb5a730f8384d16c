// What `export` writes, besides a routing table's own JSON and a baseline.
#pragma once

#include "dispatch/table.hpp"
#include "regression/recording.hpp"
#include "store/sources.hpp"

namespace mla {

// RFC 4180, one route a row. Text that a spreadsheet would run as a formula gets a leading apostrophe.
std::string table_csv(const RoutingTable& table);

// A C++17 header with no dependency, whose constexpr look-up agrees with RoutingTable::find.
std::string table_header(const RoutingTable& table);

// A GPU MODE submission.py. Each measured shape runs the fastest of the author's paths and of the table's
// routes, in any format or only in `kv_format`. The table needs the Python package. With no paths it reads
// one format: `kv_format`, or the first of fp8, bf16 and mxfp4 that it has.
std::string table_submission(const RoutingTable& table, const std::vector<History>& histories,
                             const Sources& sources, const std::string& kv_format);

// Google Benchmark's JSON. A problem is a benchmark, named as mla-bench names it, and a round is a
// repetition.
Json gbench_json(const Recording& recording);

}  // namespace mla
