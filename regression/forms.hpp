// A comparison for terminals, pull requests, scripts and test dashboards. Users' text stays text in all four.
#pragma once

#include "regression/verdicts.hpp"

namespace mla {

std::string comparison_table(const Comparison& comparison, size_t columns);  // to be laid out
std::string comparison_markdown(const Comparison& comparison);
Json comparison_json(const Comparison& comparison);
std::string comparison_junit(const Comparison& comparison);

}  // namespace mla
