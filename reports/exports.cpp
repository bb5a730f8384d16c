#include "reports/exports.hpp"

#include <numeric>

#include "dispatch/json.hpp"
#include "harness/timing/statistics.hpp"
#include "spec/problem_names.hpp"

namespace mla {
namespace {

std::string csv_cell(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? "1" : "0";
  if (value.is_number()) return json_text(value);
  std::string text = plain_text(value);
  const size_t first = text.find_first_not_of(' ');
  if (first != std::string::npos &&
      std::string_view("=+-@\t\r\n").find(text[first]) != std::string_view::npos)
    text.insert(0, 1, '\'');
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

Json csv_row(const RoutingTable& table, Route route) {
  const TableOrigin& origin = table.origin();
  route.batch = route.served.batch;
  route.kv_len = route.served.kv_len;
  Json row{{"label", origin.label},
           {"device", origin.device.name},
           {"backend", kBackends.of(origin.device.info.backend)},
           {"fingerprint", origin.device.fingerprint()},
           {"mode", kModes.of(origin.mode)}};
  row.update(geometry_json(route.geometry, Detail::kAll));
  row.update(route_json(route));
  row.erase("measured");
  row.erase("native");
  const std::string& hash = table.kernel_hash(route);
  // The prefix keeps a spreadsheet from reading a hash like 12e3 as a number.
  row["kernel_hash"] = hash.empty() ? "" : "hash:" + hash;
  return row;
}

std::vector<std::pair<const char*, double>> aggregates(const std::vector<double>& times) {
  const auto count = static_cast<double>(times.size());
  const double mean = std::accumulate(times.begin(), times.end(), 0.0) / count;
  double squares = 0;
  for (const double time : times) squares += (time - mean) * (time - mean);
  return {{"mean", mean}, {"median", median(times)}, {"stddev", std::sqrt(squares / (count - 1))}};
}

void add_benchmark(Json& benchmarks, const Measurement& measurement, size_t family) {
  const std::string name = problem_path(measurement.problem) + "/manual_time";
  const auto add = [&](const std::string& suffix, size_t iterations, double time_us) -> Json& {
    // The device's time stands for both, since tools compare both.
    return benchmarks.emplace_back(Json{{"name", name + suffix},
                                        {"family_index", family},
                                        {"per_family_instance_index", 0},
                                        {"run_name", name},
                                        {"run_type", suffix.empty() ? "iteration" : "aggregate"},
                                        {"repetitions", measurement.rounds.size()},
                                        {"threads", 1},
                                        {"iterations", iterations},
                                        {"real_time", time_us},
                                        {"cpu_time", time_us},
                                        {"time_unit", "us"},
                                        {"label", measurement.candidate.text()}});
  };
  std::vector<double> times;
  for (const std::vector<double>& samples : measurement.rounds) {
    const double time_us = median(samples);
    add("", samples.size(), time_us)
        .update(Json{{"repetition_index", times.size()},
                     {"bytes_per_second", 1e6 * static_cast<double>(measurement.problem.bytes()) / time_us},
                     {"floor_us", measurement.floor_us.value_or(0)}});
    times.push_back(time_us);
  }
  if (times.size() < 2) return;
  for (const auto& [aggregate, time_us] : aggregates(times)) {
    add(fmt::format("_{}", aggregate), times.size(), time_us)
        .update(Json{{"aggregate_name", aggregate}, {"aggregate_unit", "time"}});
  }
}

}  // namespace

std::string table_csv(const RoutingTable& table) {
  std::vector<std::string> cells;
  const Json example = csv_row(table, {.geometry = default_geometry()});
  for (const auto& [heading, value] : example.items()) cells.push_back(heading);
  std::string text = fmt::format("{}\r\n", fmt::join(cells, ","));
  for (const Route& route : table.routes()) {
    if (route.served.is_empty()) continue;
    cells.clear();
    for (const Json& value : csv_row(table, route)) cells.push_back(csv_cell(value));
    text += fmt::format("{}\r\n", fmt::join(cells, ","));
  }
  return text;
}

Json gbench_json(const Recording& recording) {
  const Series& series = recording.series;
  Json benchmarks = Json::array();
  for (size_t family = 0; const Measurement& measurement : recording.measurements) {
    if (!measurement.rounds.empty()) add_benchmark(benchmarks, measurement, family++);
  }
  return {{"context",
           {{"date", recording.measured_at},
            {"host_name", recording.host},
            {"executable", "mla-tune"},
            {"num_cpus", series.device.info.units},
            {"caches", Json::array()},
            {"json_schema_version", 1},
            {"label", series.label},
            {"device", series.device.fingerprint()},
            {"driver", series.device.driver},
            {"mode", kModes.of(series.mode)}}},
          {"benchmarks", benchmarks}};
}

}  // namespace mla
