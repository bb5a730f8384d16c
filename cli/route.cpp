#include "base/terminal.hpp"
#include "cli/commands.hpp"
#include "dispatch/router.hpp"
#include "harness/backends.hpp"
#include "spec/fields.hpp"
#include "tuning/applied_candidate.hpp"

namespace mla::cli {
namespace {

struct RouteArguments : TableArguments {
  std::string batch;
  std::string kv_len;
  std::string mean_kv_len;
  std::string q_len = "1";
  std::string head_dim;
  std::map<std::string, std::string> geometry;  // by field; empty values were not given

  void declare(Options& options) {
    options.add("--batch", batch, "Sequences").required();
    options.add("--kv-len", kv_len, "The longest sequence's length, or `any`").required();
    options.add("--q-len", q_len, "New tokens of a sequence").showing_default();
    options.add("--mean-kv-len", mean_kv_len, "The mean length, for a ragged batch");
    for (const Field& field : geometry_fields())
      options.add(option_for(field.name), geometry[field.name],
                  field.help + std::string("; narrows the table's workloads"));
    options.add("--head-dim", head_dim, "Sets --qk-dim and --v-dim");
    add_table_options(options, *this);
  }
};

mla_step step_of(const RouteArguments& arguments) {
  mla_step step{.batch = count_option("--batch", arguments.batch, kMaxBatch),
                .q_len = count_option("--q-len", arguments.q_len, MLA_MAX_Q_LEN),
                .kv_capacity = MLA_MAX_KV_LEN};
  if (arguments.kv_len == "any") return step;
  step.kv_capacity = step.max_kv_len = count_option("--kv-len", arguments.kv_len, MLA_MAX_KV_LEN);
  if (!arguments.mean_kv_len.empty()) {
    step.total_kv_len =
        int64_t{step.batch} * count_option("--mean-kv-len", arguments.mean_kv_len, step.max_kv_len);
  }
  return step;
}

// A mean length does not say what each sequence has, so it counts as unknown lengths do.
Problem problem_of(const mla_geometry& geometry, const mla_step& step) {
  const bool knows_lengths = step.max_kv_len != MLA_ANY_LENGTH && step.total_kv_len == 0;
  return {.geometry = geometry,
          .batch = step.batch,
          .kv_len = step.kv_capacity,
          .q_len = step.q_len,
          .kv_capacity = knows_lengths ? 0 : step.kv_capacity};
}

std::map<std::string, std::string> given_geometry(const RouteArguments& arguments) {
  auto given = arguments.geometry;
  if (arguments.head_dim.empty()) return given;
  for (const char* dim : {"qk_dim", "v_dim"}) {
    if (!given.at(dim).empty()) reject("--head-dim sets --qk-dim and --v-dim; give it or them");
    given.at(dim) = arguments.head_dim;
  }
  return given;
}

mla_geometry narrowed(mla_geometry geometry, const std::map<std::string, std::string>& given) {
  for (const Field& field : geometry_fields()) {
    if (!given.at(field.name).empty()) field.set(geometry, field.parse(given.at(field.name)));
  }
  return geometry;
}

std::vector<std::string> options_that_tell_apart(const std::vector<mla_geometry>& geometries) {
  std::vector<std::string> names;
  for (const Field& field : geometry_fields()) {
    const auto differs = [&](const mla_geometry& other) {
      return field.get(other) != field.get(geometries.front());
    };
    if (std::ranges::any_of(geometries, differs)) names.push_back(option_for(field.name));
  }
  return names;
}

// The one workload of the table that the options describe; or, if it has none, what they describe.
mla_geometry pick_geometry(const RoutingTable& table, const std::map<std::string, std::string>& given) {
  std::vector<mla_geometry> matches = table.geometries();
  const mla_geometry base = matches.empty() ? default_geometry() : matches.front();
  std::erase_if(matches, [&](const mla_geometry& geometry) { return narrowed(geometry, given) != geometry; });
  // A table for engines has many layers and page sizes, and the usual ones need no naming.
  const auto is_unusual = [usual = default_geometry()](const mla_geometry& geometry) {
    return geometry.op != usual.op || geometry.page_size != usual.page_size;
  };
  if (std::ranges::count(matches, false, is_unusual) == 1 &&
      std::ranges::count(options_that_tell_apart(matches), option_for("page_size")) > 0)
    std::erase_if(matches, is_unusual);
  if (matches.size() > 1) {
    std::vector<std::string> texts;
    std::ranges::transform(matches, std::back_inserter(texts), geometry_text);
    reject("the table holds several workloads ({}); narrow it with {}", fmt::join(texts, "; "),
           fmt::join(options_that_tell_apart(matches), " or "));
  }
  if (matches.size() == 1) return matches.front();
  mla_geometry geometry = narrowed(base, given);
  if (given.at("q_dtype").empty()) geometry.q_dtype = format_of(geometry.kv_format).default_q_dtype;
  check_geometry_is_valid(geometry);
  return geometry;
}

struct Answer {
  Candidate candidate;
  Match match;
  std::string reason;
  const Route* route;
  mla_device_info device;
};

// For the table's own device, which need not be here; with --backend, for the device at hand.
Answer answer(const std::shared_ptr<const RoutingTable>& table, const RouteArguments& arguments,
              const mla_geometry& geometry, const mla_step& step) {
  const DeviceDescription& measured_on = table->origin().device;
  const bool local = !arguments.file.empty() && !run_filter(arguments).backend.empty();
  const DeviceDescription device =
      local ? describe_device(choose_backend(arguments.backend), 0) : measured_on;
  const std::optional<Mode> mode =
      arguments.mode.empty() ? std::nullopt : std::optional(kModes.parse(arguments.mode));
  const Found found = table->find(geometry, step);
  if (found.route != nullptr && device.fingerprint() == measured_on.fingerprint() &&
      mode.value_or(table->origin().mode) == table->origin().mode) {
    return {found.route->candidate, found.match, match_reason(found.match), found.route, device.info};
  }
  const Router router(device, geometry, {.table = table, .mode = mode});
  const Choice choice = router.choose(step);
  return {*choice.candidate, choice.match, choice.reason, nullptr, device.info};
}

std::string range_text(Range range) {
  return range.max == kUnbounded ? fmt::format("{} and up", range.min)
                                 : fmt::format("{} to {}", range.min, range.max);
}

ExitCode run_route(const RouteArguments& arguments, const Invocation& invocation) {
  const mla_step step = step_of(arguments);
  const auto table = std::make_shared<const RoutingTable>(load_table(arguments).table);
  const mla_geometry geometry = pick_geometry(*table, given_geometry(arguments));
  Answer result{};
  try {
    result = answer(table, arguments, geometry, step);
  } catch (const Error& error) {
    if (error.status() != MLA_ERROR_UNSUPPORTED) throw;
    complain(error.what());
    return kVerdictFailed;
  }

  const TableOrigin& origin = table->origin();
  if (invocation.json) {
    Json object = candidate_json(result.candidate);
    object.update(Json{{"match", kMatches.of(result.match)},
                       {"reason", result.reason},
                       {"device", origin.device.name},
                       {"mode", kModes.of(origin.mode)},
                       {"label", origin.label},
                       {"route", result.route == nullptr ? Json() : route_json(*result.route)}});
    print_json(object);
    return kDone;
  }
  const Problem problem = problem_of(geometry, step);
  const AppliedCandidate applied = apply_candidate(result.candidate, problem, result.device);
  print(fmt::format(
      "{}\n  {}: {}\n  workload: {}\n", styled(Style::kHeading, applied.text()),
      styled(result.match == Match::kFallback ? Style::kWarning : Style::kGood, kMatches.of(result.match)),
      printable(result.reason), geometry_text(geometry)));
  if (result.route != nullptr) {
    print(fmt::format("  region: batch {}, kv_len {}, q_len {}, {} lengths\n",
                      range_text(result.route->served.batch), range_text(result.route->served.kv_len),
                      result.route->q_len, kSpreads.of(result.route->spread)));
    if (result.route->native)
      print(fmt::format("  without it: {}\n",
                        printable(apply_candidate(*result.route->native, problem, result.device).text())));
  }
  print(printable(fmt::format("  table: label {}, mode {}, measured on {}", origin.label,
                              kModes.of(origin.mode), origin.device.name)) +
        '\n');
  return kDone;
}

}  // namespace

Command route_command() {
  return {"route", "Show the candidate that a shape is routed to, and why",
          "route --batch 32 --kv-len 8k --kv-format fp8", run_route};
}

}  // namespace mla::cli
