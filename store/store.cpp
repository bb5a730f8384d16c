#include "store/store.hpp"

#include <sys/utsname.h>

#include <algorithm>

#include "base/files.hpp"
#include "spec/spelling.hpp"
#include "store/git.hpp"
#include "store/schema.hpp"

namespace mla {
namespace {

Connection open(const std::filesystem::path& path, Store::Access access) {
  const bool exists = check_database_file(path);
  if (!exists && access == Store::Access::kRead) {
    reject("{}: there is no database here; run `mla-tune --shapes FILE` first, or give --db", path.string());
  }
  std::error_code error;
  if (!exists && path.has_parent_path()) std::filesystem::create_directories(path.parent_path(), error);
  if (error) fail(MLA_ERROR_IO, "{}: cannot make its folder: {}", path.string(), error.message());
  Connection connection(path, access == Store::Access::kWrite);
  if (access == Store::Access::kRead)
    return is_up_to_date(connection) ? std::move(connection) : connection.copy_to_memory();
  connection.check_pages();  // Writing to a damaged file loses more of it.
  // A write-ahead log would be faster. But it does not work between machines, and before SQLite 3.51.3 two
  // writers can damage it.
  connection.execute("PRAGMA journal_mode = DELETE");
  return connection;
}

Candidate candidate_from_row(const Statement& row, int first) {
  return candidate_from_json({{"kernel", row.text(first)}, {"params", parse_json(row.text(first + 1))}});
}

Trial trial_from_row(const Statement& row, int first) {
  Trial trial{.candidate = candidate_from_row(row, first),
              .kernel_hash = row.text(first + 2),
              .serves_any_length = row.integer(first + 3) != 0,
              .round = static_cast<int>(row.integer(first + 4)),
              .status = kStatuses.parse(row.text(first + 5)),
              .message = row.text(first + 6),
              .rel_error = row.real(first + 7),
              .lse_error = row.real(first + 8),
              .format_loss = row.real(first + 9),
              .samples_us = parse_json(row.text(first + 10)),
              .floor_us = row.real(first + 11),
              .plan_us = row.real(first + 12),
              .clocks = {static_cast<uint32_t>(row.integer(first + 13)),
                         static_cast<uint32_t>(row.integer(first + 14)),
                         static_cast<uint64_t>(row.integer(first + 15))}};
  // SQLite keeps no checksums, so a flipped bit in a row shows only as a value that cannot be.
  const bool timed = !trial.samples_us.empty() && std::ranges::min(trial.samples_us) > 0;
  if (trial.status == Status::kOk && !timed) reject("a trial that passed has no time");
  return trial;
}

}  // namespace

bool TableFilter::admits(const Series& series) const {
  const auto names = [&](const std::string& text) {
    return lower_case(text).find(lower_case(device)) != std::string::npos;
  };
  // A bare number is more likely part of a name than of the rest.
  const bool has_words = device.find_first_of(" /") != std::string::npos;
  return filter_admits(label, series.label) && filter_admits(mode, kModes.of(series.mode)) &&
         (backend == "gpu" ? series.device.info.backend != MLA_BACKEND_CPU
                           : filter_admits(backend, kBackends.of(series.device.info.backend))) &&
         names(has_words ? series.device.fingerprint() : series.device.name);
}

Statement Store::in_series(const Series& series, std::string_view sql, std::vector<Cell> more) const {
  constexpr const char* kCondition =
      "run IN (SELECT id FROM runs WHERE label = ?1 AND fingerprint = ?2 AND mode = ?3)";
  Statement statement(connection_, fmt::format(fmt::runtime(sql), kCondition));
  more.insert(more.begin(), {series.label, series.device.fingerprint(), kModes.of(series.mode)});
  statement.bind_cells(more);
  return statement;
}

Store::Store(const std::filesystem::path& path, Access access) : connection_(open(path, access)) {
  access == Access::kRead&& is_up_to_date(connection_) ? check_fields_are_known(connection_)
                                                       : migrate(connection_);
}

Run Store::begin_run(const Series& series, const std::string& command, uint64_t seed) {
  const DeviceDescription& device = series.device;
  utsname machine{};
  uname(&machine);
  Statement(
      connection_,
      "INSERT INTO runs (label, mode, device, backend, fingerprint, device_json, host, command, tool_version,"
      " method_version, seed, source_commit) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")
      .bind(series.label, kModes.of(series.mode), device.name, kBackends.of(device.info.backend),
            device.fingerprint(), json_text(device_json(device)), std::string(machine.nodename), command,
            std::string(MLA_VERSION), method_version(device, series.mode), std::to_string(seed),
            source_commit())
      .step();
  return {connection_.last_row_id(), series};
}

int64_t Store::geometry_id(const mla_geometry& geometry) {
  const std::string json = json_text(geometry_json(geometry));
  Statement known(connection_, "SELECT id FROM geometries WHERE json = ?");
  if (known.bind(json).step()) return known.integer(0);
  Statement(connection_, "INSERT INTO geometries VALUES (NULL, ?)").bind(json).step();
  return connection_.last_row_id();
}

int64_t Store::problem_id(const Problem& problem) {
  const Json object = problem_json(problem);
  const std::string json = json_text(object);
  Statement known(connection_, "SELECT id FROM problems WHERE json = ?");
  if (known.bind(json).step()) return known.integer(0);
  const Json& lengths = object.at("lengths");
  Statement(connection_, "INSERT INTO problems VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)")
      .bind(json, geometry_id(problem.geometry), problem.sm_scale, plain_text(lengths), problem.batch,
            problem.kv_len, problem.q_len)
      .step();
  return connection_.last_row_id();
}

void Store::add(const Run& run, const Problem& problem, Purpose purpose, const Findings& findings) {
  connection_.transact([&] {
    const int64_t id = problem_id(problem);
    Statement insert(
        connection_,
        "INSERT INTO trials VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
    for (const Trial& trial : findings.trials) {
      insert
          .bind(run.id, id,
                trial_key(problem, trial.candidate, trial.kernel_hash, run.series.device, run.series.mode),
                static_cast<int>(purpose), trial.candidate.kernel, json_text(trial.candidate.params),
                trial.kernel_hash, trial.serves_any_length, trial.round, kStatuses.of(trial.status),
                trial.message, trial.median_us(), trial.floor_us, trial.plan_us, trial.rel_error,
                trial.lse_error, trial.format_loss, json_text(trial.samples_us), trial.clocks.core_mhz,
                trial.clocks.memory_mhz, trial.clocks.throttle_flags)
          .step();
    }
    for (const std::string& key : findings.edge_passes)
      Statement(connection_, "INSERT INTO edge_passes VALUES (?, ?)").bind(run.id, key).step();
    if (findings.finished && purpose == Purpose::kShape)
      Statement(connection_, "INSERT INTO outcomes VALUES (?, ?)").bind(run.id, id).step();
  });
}

std::vector<History> Store::all_trials(const Series& series) const {
  Statement row = in_series(
      series,
      "SELECT problem, holdout, problems.json, key, kernel, params, kernel_hash, serves_any_length,"
      " round, status, message, rel_error, lse_error, format_loss, samples_us, floor_us, plan_us,"
      " core_mhz, memory_mhz, throttle_flags, run, method_version FROM trials"
      " JOIN problems ON problems.id = problem JOIN runs ON runs.id = run WHERE {0} ORDER BY trials.id");
  std::vector<History> histories;
  std::map<std::pair<int64_t, int64_t>, size_t> places;
  read_rows(row, [&] {
    const auto [place, is_new] = places.try_emplace({row.integer(0), row.integer(1)}, histories.size());
    if (is_new)
      histories.push_back(
          {problem_from_json(parse_json(row.text(2))), static_cast<Purpose>(row.integer(1)), {}});
    histories[place->second].trials.push_back(
        {row.text(3), trial_from_row(row, 4), row.integer(20), static_cast<int>(row.integer(21))});
  });
  return histories;
}

std::vector<RunRecord> Store::runs() const {
  Statement row(connection_,
                "SELECT runs.id, label, device_json, mode, started_at, host, command, method_version, seed,"
                " count(*), source_commit FROM runs JOIN trials ON run = runs.id"
                " GROUP BY runs.id ORDER BY started_at, runs.id");
  std::vector<RunRecord> records;
  read_rows(row, [&] {
    const Series series{row.text(1), device_from_json(parse_json(row.text(2))), kModes.parse(row.text(3))};
    records.push_back({.run = {row.integer(0), series},
                       .started_at = row.text(4),
                       .host = row.text(5),
                       .command = row.text(6),
                       .method_version = static_cast<int>(row.integer(7)),
                       .identity = content_hash(row.text(4) + row.text(5) + row.text(8)).substr(0, 16),
                       .trials = row.integer(9),
                       .source_commit = row.text(10)});
  });
  return records;
}

std::vector<Progression> Store::progressions(int last_round) const {
  // With min(), SQLite takes the other columns from the row that has the minimum. A submission is left out,
  // since it times one entry and would look like a regression.
  Statement row(connection_,
                "SELECT problem, problems.json, run, kernel, params, min(time_us) FROM ("
                " SELECT problem, run, kernel, params, avg(median_us) AS time_us FROM trials"
                " WHERE round > 0 AND NOT holdout AND run NOT IN (SELECT run FROM entries)"
                " GROUP BY problem, run, kernel, params"
                " HAVING max(round) >= ? AND count(median_us) = count(*))"
                " JOIN problems ON problems.id = problem JOIN runs ON runs.id = run"
                " GROUP BY problem, run ORDER BY problem, started_at, run");
  row.bind(last_round);
  return reading([&] {
    std::vector<Progression> progressions;
    for (int64_t problem = -1; row.step(); problem = row.integer(0)) {
      if (row.integer(0) != problem) progressions.push_back({problem_from_json(parse_json(row.text(1))), {}});
      progressions.back().steps.push_back({row.integer(2), candidate_from_row(row, 3), row.real(5).value()});
    }
    return progressions;
  });
}

int64_t Store::revision(const Series& series) const {
  Statement row = in_series(series,
                            "SELECT (SELECT count(*) FROM trials WHERE {0})"
                            " + (SELECT count(*) FROM renewals WHERE finished AND {0})");
  row.step();
  return row.integer(0);
}

void Store::store_routes(const Run& run, const RoutingTable& table, int64_t fitted_revision) {
  std::vector<std::string> texts;
  for (const Route& route : table.routes()) texts.push_back(json_text(route_json(route)));
  connection_.transact([&] {
    if (revision(run.series) != fitted_revision) return;
    in_series(run.series, "DELETE FROM regions WHERE {0}").step();
    std::map<GeometryKey, int64_t> ids;
    for (const mla_geometry& geometry : table.geometries()) ids[sort_key(geometry)] = geometry_id(geometry);
    Statement insert(connection_, "INSERT INTO regions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
    for (auto text = texts.begin(); const Route& route : table.routes()) {
      const auto& [batch, kv_len] = route.served;
      insert
          .bind(run.id, ids.at(sort_key(route.geometry)), *text++, kSpreads.of(route.spread), route.q_len,
                route.any_length, batch.min, batch.max, kv_len.min, kv_len.max, route.candidate.kernel,
                json_text(route.candidate.params), table.kernel_hash(route))
          .step();
    }
  });
}

std::optional<RoutingTable> Store::stored_routes(const Series& series) const {
  // One statement, so that a fit in another process cannot come between the run and its routes.
  Statement row = in_series(series,
                            "SELECT device_json, json, kernel_hash FROM regions JOIN runs ON runs.id = run"
                            " WHERE {0} AND run >= (SELECT coalesce(max(run), 0) FROM trials WHERE {0})");
  if (!row.step()) return std::nullopt;
  return reading([&] {
    TableOrigin origin{series.label, device_from_json(parse_json(row.text(0))), series.mode, {}};
    std::vector<Route> routes;
    do {
      const Route& route = routes.emplace_back(route_from_json(parse_json(row.text(1))));
      if (route.kernel_hash.empty()) origin.kernel_hashes[route.candidate.kernel] = row.text(2);
    } while (row.step());
    return RoutingTable(std::move(origin), std::move(routes));
  });
}

}  // namespace mla
