#include "serving/replay/summary.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text_table.hpp"

namespace mla::serving {
namespace {

double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

// Percentiles are by nearest rank.
Json spread_json(std::vector<double> values) {
  if (values.empty()) return nullptr;
  std::ranges::sort(values);
  const auto percentile = [&](size_t percent) {
    return values[ceil_div<size_t>(percent * values.size(), 100) - 1];
  };
  return {{"mean", std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size())},
          {"p50", percentile(50)},
          {"p95", percentile(95)},
          {"p99", percentile(99)},
          {"max", values.back()}};
}

Json service_json(const ReplaySetting& setting, const Service& service) {
  const std::vector<Request>& requests = setting.traffic.trace.requests;
  std::vector<double> latencies;
  std::vector<double> waits;
  std::map<int, std::vector<double>> by_priority;
  int64_t misses = 0;
  for (size_t id = 0; id < requests.size(); ++id) {
    if (std::isnan(service.finished_s[id])) continue;
    const Request& request = requests[id];
    const double latency_s = latencies.emplace_back(service.finished_s[id] - request.arrival_s);
    waits.push_back(service.admitted_s[id] - request.arrival_s);
    by_priority[request.priority].push_back(latency_s);
    if (latency_s > setting.target.fixed_s + setting.target.per_token_s * request.output_tokens) ++misses;
  }
  Json priorities = Json::object();
  for (const auto& [priority, values] : by_priority)
    priorities[std::to_string(priority)] = spread_json(values);
  const auto steps = static_cast<double>(service.steps);
  const auto tokens = static_cast<double>(service.tokens);
  return {{"completed", latencies.size()},
          {"rejected", requests.size() - latencies.size()},
          {"tokens", service.tokens},
          {"tokens_per_s", ratio(tokens, service.clock_s)},
          {"latency_s", spread_json(latencies)},
          {"target_misses", misses},
          {"wait_s", spread_json(waits)},
          {"latency_s_by_priority", priorities},
          {"steps", service.steps},
          {"clock_s", service.clock_s},
          {"attention_s", service.attention_s},
          {"attention_ms_per_step", 1e3 * ratio(service.attention_s, steps)},
          {"mean_batch", ratio(tokens, steps)},
          {"peak_batch", service.peak_batch},
          {"peak_cache_tokens", service.peak_pages * setting.traffic.page_size},
          {"prompt_tokens", service.prompt_tokens},
          {"reused_prompt_tokens", service.reused_tokens}};
}

// A policy that was wrong gets no figures, as a wrong kernel gets no time.
Json run_json(const ReplaySetting& setting, const PolicyRun& run) {
  Json object{{"policy", run.policy}};
  if (!run.unsupported.empty() || !run.fault.empty()) {
    object["status"] = run.fault.empty() ? "unsupported" : "incorrect";
    object["message"] = run.fault.empty() ? run.unsupported : run.fault;
    object["completed"] = object["rejected"] = nullptr;
    return object;
  }
  object["status"] = "ok";
  object.update(service_json(setting, run.service));
  object["checked_steps"] = run.checked_steps;
  object["rel_error"] = run.rel_error;
  return object;
}

Json setting_json(const ReplaySetting& setting) {
  std::vector<std::string_view> parts;
  for (const std::string_view name : kParts.names) {
    if (setting.engine.scheduler.has(kParts.parse(name))) parts.push_back(name);
  }
  const Trace& trace = setting.traffic.trace;
  return {{"device", setting.device},
          {"table", setting.table},
          {"model", setting.stack.text()},
          {"layers", setting.stack.layers()},
          {"left_out", setting.stack.left_out().empty() ? Json() : Json(setting.stack.left_out())},
          {"requests", trace.requests.size()},
          {"skipped_rows", trace.failed},
          {"arrivals_s", trace.requests.back().arrival_s},
          {"time_unit", trace.unit ? Json(kTimeUnits.of(*trace.unit)) : Json()},
          {"scheduler_parts", parts},
          {"cache_tokens", setting.engine.cache_pages * setting.traffic.page_size},
          {"max_batch", setting.engine.max_batch},
          {"step_cost_s", setting.engine.step_cost_s},
          {"prefill_cost_s", setting.engine.prefill_cost_s},
          {"target_s", setting.target.fixed_s},
          {"token_target_s", setting.target.per_token_s}};
}

std::string text_at(const Json& object, const char* key) {
  return printable(object.at(key).get<std::string>());
}
double number_at(const Json& object, const char* key) { return object.at(key).get<double>(); }

std::string setting_text(const Json& setting) {
  const auto parts = setting.at("scheduler_parts").get<std::vector<std::string>>();
  std::string requests =
      fmt::format("{} over {:.1f} s", setting.at("requests").dump(), number_at(setting, "arrivals_s"));
  if (!setting.at("time_unit").is_null())
    requests += fmt::format(" (times read in {})", text_at(setting, "time_unit"));
  if (setting.at("skipped_rows") != 0)
    requests +=
        fmt::format("; {} rows without output tokens are left out", setting.at("skipped_rows").dump());
  std::string layers = text_at(setting, "model");
  if (!setting.at("left_out").is_null())
    layers += fmt::format("\nleft out   the time and any state of {}", text_at(setting, "left_out"));
  return fmt::format(
      "device     {}\ntable      {}\nlayers     {}\nrequests   {}\n"
      "scheduler  {}; batches of up to {}, a cache of {} tokens\n"
      "clock      attention + {:g} ms a step + {:g} us a new prompt token\n"
      "target     {:g} s + {:g} ms an output token\n\n",
      text_at(setting, "device"), text_at(setting, "table"), layers, requests,
      parts.empty() ? "fifo" : fmt::format("kv-aware ({})", fmt::join(parts, ", ")),
      setting.at("max_batch").dump(), setting.at("cache_tokens").dump(),
      1e3 * number_at(setting, "step_cost_s"), 1e6 * number_at(setting, "prefill_cost_s"),
      number_at(setting, "target_s"), 1e3 * number_at(setting, "token_target_s"));
}

std::string runs_text(const Json& runs) {
  TextTable rows({"policy", ">completed", ">rejected", ">tokens/s", ">mean s", ">p50 s", ">p95 s", ">p99 s",
                  ">misses", ">mean batch", ">attention ms/step", ">checked", ">error"});
  constexpr size_t kMeanBatchColumn = 9;
  rows.group_from(kMeanBatchColumn);
  std::string failures;
  for (const Json& run : runs) {
    if (run.at("status") != "ok") {
      failures += fmt::format("{} is {}: {}\n", text_at(run, "policy"),
                              styled(Style::kBad, text_at(run, "status")), text_at(run, "message"));
      continue;
    }
    const auto latency = [&](const char* key) {
      return run.at("latency_s").is_null() ? "-" : fmt::format("{:.3f}", number_at(run.at("latency_s"), key));
    };
    rows.add({text_at(run, "policy"), run.at("completed").dump(), run.at("rejected").dump(),
              fmt::format("{:.1f}", number_at(run, "tokens_per_s")), latency("mean"), latency("p50"),
              latency("p95"), latency("p99"), run.at("target_misses").dump(),
              fmt::format("{:.1f}", number_at(run, "mean_batch")),
              fmt::format("{:.3f}", number_at(run, "attention_ms_per_step")), run.at("checked_steps").dump(),
              run.at("checked_steps") == 0 ? "-" : fmt::format("{:.4f}", number_at(run, "rel_error"))});
  }
  return rows.text() + failures;
}

std::string gaps_text(const Json& gaps) {
  if (gaps.empty()) return {};
  TextTable rows({"workload", ">batch up to", ">kv_len up to", ">steps", "why"});
  for (const Json& gap : gaps) {
    rows.add({text_at(gap, "workload"), gap.at("batch").dump(), gap.at("kv_len").dump(),
              fmt::format("{:.0f}%", 100 * number_at(gap, "share")), text_at(gap, "reason")});
  }
  return "\nOften-hit shapes that the table covers badly; tune them with `lengths: {trace: FILE}`:\n" +
         rows.text();
}

}  // namespace

Json replay_json(const ReplaySetting& setting, const Replay& replay) {
  Json runs = Json::array();
  for (const PolicyRun& run : replay.runs) runs.push_back(run_json(setting, run));
  Json gaps = Json::array();
  for (const Gap& gap : replay.gaps) {
    gaps.push_back({{"workload", geometry_text(gap.shape.geometry)},
                    {"batch", gap.shape.upper.batch},
                    {"kv_len", gap.shape.upper.kv_len},
                    {"steps", gap.shape.steps},
                    {"share", gap.share},
                    {"reason", gap.reason}});
  }
  Json summary = runs.front();
  summary["setting"] = setting_json(setting);
  summary["policies"] = runs;
  summary["badly_covered"] = gaps;
  return summary;
}

std::string replay_text(const Json& summary) {
  std::string text = setting_text(summary.at("setting")) + runs_text(summary.at("policies"));
  if (summary.value("reused_prompt_tokens", int64_t{0}) > 0) {
    text +=
        fmt::format("{:.1f}% of the prompt tokens were found in the cache.\n",
                    100 * number_at(summary, "reused_prompt_tokens") / number_at(summary, "prompt_tokens"));
  }
  return text + gaps_text(summary.at("badly_covered"));
}

}  // namespace mla::serving
