#include "reports/kernel_comparison.hpp"

#include "base/text_table.hpp"
#include "harness/timing/statistics.hpp"
#include "kernels/catalog.hpp"
#include "reports/gain_style.hpp"

namespace mla {
namespace {

using BestByKernel = std::map<std::string, const CandidateRecord*>;

BestByKernel best_by_kernel(const Outcome& shape, const std::vector<Outcome>& inexact) {
  BestByKernel best;
  const auto add = [&](const Outcome& outcome) {
    for (const CandidateRecord& record : outcome.records) {
      if (!record.is_finalist()) continue;
      const CandidateRecord*& known = best[record.candidate.kernel];
      if (known == nullptr || record.time_us() < known->time_us()) known = &record;
    }
  };
  add(shape);
  Problem twin = shape.task.problem;
  twin.geometry.precision = MLA_PRECISION_FAST;
  for (const Outcome& outcome : inexact) {
    if (outcome.task.problem == twin) add(outcome);
  }
  return best;
}

struct ComparisonRow {
  std::string shape;
  std::map<std::string, double> times_us;  // by column
};

}  // namespace

std::string kernels_text(const std::vector<const Outcome*>& shapes, const std::vector<Outcome>& inexact) {
  const std::string built_in = "built-in";
  const std::string lead = "lead";
  std::vector<ComparisonRow> rows;
  std::set<std::string> others;
  for (const Outcome* shape : shapes) {
    ComparisonRow& row = rows.emplace_back(ComparisonRow{shape->task.problem.shape_text(), {}});
    double own_us = INFINITY;
    double others_us = INFINITY;
    for (const auto& [kernel, record] : best_by_kernel(*shape, inexact)) {
      double& best_us = is_built_in(kernel) ? own_us : others_us;
      best_us = std::min(best_us, record->time_us());
      if (is_built_in(kernel)) continue;
      // The space keeps a kernel's name apart from the other columns'.
      const bool is_inexact = find_finalist(shape->records, record->candidate) == nullptr;
      row.times_us[*others.insert(' ' + kernel + (is_inexact ? "*" : "")).first] = record->time_us();
    }
    if (own_us < INFINITY) row.times_us[built_in] = own_us;
    if (own_us < INFINITY && others_us < INFINITY) row.times_us[lead] = others_us / own_us;
  }
  if (others.empty()) return "";

  std::vector<std::string> columns{built_in};
  columns.insert(columns.end(), others.begin(), others.end());
  columns.push_back(lead);
  std::vector<std::string> headings{"shape"};
  ComparisonRow means{"geomean", {}};
  for (const std::string& column : columns) {
    headings.push_back('>' + column);
    std::vector<double> values;
    for (const ComparisonRow& row : rows) {
      if (row.times_us.contains(column)) values.push_back(row.times_us.at(column));
    }
    if (values.size() == rows.size()) means.times_us[column] = geomean(values);
  }
  rows.push_back(means);
  TextTable table(headings);
  for (const auto& [shape, times_us] : rows) {
    std::vector<std::string> cells{shape};
    for (const std::string& column : columns) {
      cells.push_back(!times_us.contains(column) ? "-"
                      : column == lead           ? fmt::format("{:.2f}x", times_us.at(column))
                                                 : fmt::format("{:.1f}", times_us.at(column)));
    }
    table.add(cells, {{columns.size(), gain_style(times_us.contains(lead) ? times_us.at(lead) : 1)}});
  }
  const bool has_inexact =
      std::ranges::any_of(others, [](const std::string& name) { return name.ends_with('*'); });
  return fmt::format(
      "\nEach kernel's best time in us, and the built-in ones' lead over the fastest other\n{}{}",
      table.text(), has_inexact ? "* at precision fast, so it wins no route here\n" : "");
}

Json kernels_json(const Outcome& shape, const std::vector<Outcome>& inexact) {
  Json kernels = Json::object();
  for (const auto& [kernel, record] : best_by_kernel(shape, inexact)) {
    kernels[kernel] = {{"params", record->candidate.params},
                       {"median_us", record->time_us()},
                       {"rel_error", record->rel_error()},
                       {"routable", find_finalist(shape.records, record->candidate) != nullptr}};
  }
  return kernels;
}

}  // namespace mla
