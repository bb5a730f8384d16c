#include <cmath>

#include "base/files.hpp"
#include "regression/recording.hpp"
#include "spec/problem_names.hpp"
#include "store/schema.hpp"

namespace mla {
namespace {

constexpr const char* kFormatName = "mla-tune baseline";
constexpr int kFormatVersion = 1;
constexpr size_t kLimitBytes = size_t{256} << 20;

// Six digits are more than any timer has.
double rounded(double time_us) { return std::stod(fmt::format("{:.6g}", time_us)); }

Json measurement_json(const Measurement& measurement) {
  Json object = problem_json(measurement.problem);
  object.update(candidate_json(measurement.candidate));
  auto rounds = measurement.rounds;
  for (auto& samples : rounds) std::ranges::transform(samples, samples.begin(), rounded);
  object.update(Json{{"rounds_us", rounds},
                     {"floor_us", measurement.floor_us ? Json(rounded(*measurement.floor_us)) : Json()},
                     {"runs", measurement.runs},
                     {"faults", measurement.faults},
                     {"remark", measurement.remark}});
  return object;
}

Measurement measurement_from_json(const Json& object) {
  Measurement measurement{.problem = problem_from_json(object),
                          .candidate = candidate_from_json(object),
                          .rounds = object.at("rounds_us"),
                          .runs = object.at("runs"),
                          .faults = object.at("faults"),
                          .remark = object.at("remark")};
  if (!object.at("floor_us").is_null()) measurement.floor_us = object.at("floor_us").get<double>();
  const auto are_times = [](const std::vector<double>& samples) {
    return !samples.empty() && std::ranges::min(samples) > 0;
  };
  if (!std::ranges::all_of(measurement.rounds, are_times) || measurement.floor_us.value_or(1) <= 0)
    reject("{} has a time that is not positive, or an empty round", problem_title(measurement.problem));
  return measurement;
}

Recording recording_from_json(const Json& document) {
  if (!document.is_object() || document.value("format", Json()) != kFormatName)
    reject("neither an mla-tune database nor a baseline");
  const int version = int_from_json(document.at("version"));
  if (version < 1 || version > kFormatVersion)
    reject("its format version is {}, and this release reads {}; upgrade mla-tune", version, kFormatVersion);
  Recording recording{.series = {document.at("label"), device_from_json(document.at("device")),
                                 kModes.parse(document.at("mode").get<std::string>())},
                      .method_version = int_from_json(document.at("method_version")),
                      .measured_at = document.at("measured_at"),
                      .host = document.at("host")};
  std::set<std::string> seen;
  for (const Json& object : document.at("problems")) {
    const Problem& problem = recording.measurements.emplace_back(measurement_from_json(object)).problem;
    if (!seen.insert(json_text(problem_json(problem))).second)
      reject("{} is there twice, as after a merge", problem_title(problem));
  }
  return recording;
}

Recording read_baseline(const std::filesystem::path& path) {
  const std::string text = read_text_file(path, kLimitBytes);
  const auto refuse = [&](const std::string& what) {
    return Error(MLA_ERROR_INVALID_ARGUMENT,
                 fmt::format("{}: {}; `mla-tune export --format baseline` makes one", path.string(), what));
  };
  try {
    Recording recording = recording_from_json(parse_json(text));
    recording.source = path.string();
    return recording;
  } catch (const Json::exception& error) {
    throw refuse(fmt::format("neither an mla-tune database nor a whole baseline ({})", error.what()));
  } catch (const Error& error) {
    throw refuse(error.what());
  }
}

}  // namespace

std::string baseline_text(const Recording& recording) {
  const Json heading{{"format", kFormatName},
                     {"version", kFormatVersion},
                     {"label", recording.series.label},
                     {"device", device_json(recording.series.device)},
                     {"mode", kModes.of(recording.series.mode)},
                     {"method_version", recording.method_version},
                     {"measured_at", recording.measured_at},
                     {"host", recording.host}};
  std::vector<std::string> lines;
  lines.reserve(recording.measurements.size());
  for (const Measurement& measurement : recording.measurements)
    lines.push_back(json_text(measurement_json(measurement)));
  const std::string top = json_text(heading, 2);
  return fmt::format("{},\n  \"problems\": [\n    {}\n  ]\n}}\n", top.substr(0, top.rfind('\n')),
                     fmt::join(lines, ",\n    "));
}

Recording read_side(const std::filesystem::path& path, const TableFilter& filter, const Recording* partner) {
  return is_sqlite_file(path) ? read_recording(path, filter, partner) : read_baseline(path);
}

}  // namespace mla
