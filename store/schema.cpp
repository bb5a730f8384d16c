#include "store/schema.hpp"

#include <array>
#include <fstream>

#include "spec/fields.hpp"

namespace mla {
namespace {

constexpr std::string_view kSignature = "SQLite format 3";
constexpr uint32_t kApplicationId = 0x4D4C4154;  // "MLAT"

// Entry i takes a database's tables from version i to i + 1. A released entry never changes.
constexpr std::array<const char*, kDatabaseFormatVersion> kMigrations{R"sql(
CREATE TABLE runs (
  id INTEGER PRIMARY KEY,
  label TEXT NOT NULL,
  mode TEXT NOT NULL,
  device TEXT NOT NULL,
  backend TEXT NOT NULL,
  fingerprint TEXT NOT NULL,
  device_json TEXT NOT NULL,
  started_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now')),
  host TEXT NOT NULL,
  command TEXT NOT NULL,
  tool_version TEXT NOT NULL,
  method_version INTEGER NOT NULL,
  seed TEXT NOT NULL
);

CREATE TABLE geometries (
  id INTEGER PRIMARY KEY,
  json TEXT NOT NULL UNIQUE,
  op TEXT NOT NULL,
  heads INTEGER NOT NULL,
  kv_heads INTEGER NOT NULL,
  qk_dim INTEGER NOT NULL,
  v_dim INTEGER NOT NULL,
  q_dtype TEXT NOT NULL,
  kv_format TEXT NOT NULL,
  page_size INTEGER NOT NULL,
  "window" INTEGER NOT NULL,
  soft_cap REAL NOT NULL,
  precision TEXT NOT NULL
);

CREATE TABLE problems (
  id INTEGER PRIMARY KEY,
  json TEXT NOT NULL UNIQUE,
  geometry INTEGER NOT NULL REFERENCES geometries,
  sm_scale REAL NOT NULL,
  lengths TEXT NOT NULL,
  batch INTEGER NOT NULL,
  kv_len INTEGER NOT NULL,
  q_len INTEGER NOT NULL
);

CREATE TABLE trials (
  id INTEGER PRIMARY KEY,
  run INTEGER NOT NULL REFERENCES runs,
  problem INTEGER NOT NULL REFERENCES problems,
  key TEXT NOT NULL,
  holdout INTEGER NOT NULL,
  kernel TEXT NOT NULL,
  params TEXT NOT NULL,
  kernel_hash TEXT NOT NULL,
  serves_any_length INTEGER NOT NULL,
  round INTEGER NOT NULL,
  status TEXT NOT NULL,
  message TEXT NOT NULL,
  median_us REAL,
  floor_us REAL,
  plan_us REAL,
  rel_error REAL,
  lse_error REAL,
  format_loss REAL,
  samples_us TEXT NOT NULL,
  core_mhz INTEGER NOT NULL,
  memory_mhz INTEGER NOT NULL,
  throttle_flags INTEGER NOT NULL
);
CREATE INDEX trials_by_run ON trials (run);

-- The routes of the latest fit for each label, device and mode. `run` is the one that fitted them.
CREATE TABLE regions (
  run INTEGER NOT NULL REFERENCES runs,
  geometry INTEGER NOT NULL REFERENCES geometries,
  json TEXT NOT NULL,
  lengths TEXT NOT NULL,
  q_len INTEGER NOT NULL,
  any_length INTEGER NOT NULL,
  batch_min INTEGER NOT NULL,
  batch_max INTEGER NOT NULL,
  kv_len_min INTEGER NOT NULL,
  kv_len_max INTEGER NOT NULL,
  kernel TEXT NOT NULL,
  params TEXT NOT NULL,
  kernel_hash TEXT NOT NULL
);
CREATE INDEX regions_by_run ON regions (run);

-- The shape file that a run was given. `problems` and `built_in` (its kernels' names) are JSON arrays.
CREATE TABLE suites (
  run INTEGER NOT NULL REFERENCES runs,
  name TEXT NOT NULL,
  problems TEXT NOT NULL,
  built_in TEXT NOT NULL
);

-- A submitted entry under one cache format, or its rejection. `results` is a JSON array, one item a shape.
CREATE TABLE entries (
  run INTEGER NOT NULL REFERENCES runs,
  name TEXT NOT NULL,
  kind TEXT NOT NULL,
  source TEXT NOT NULL,
  hash TEXT NOT NULL,
  remark TEXT NOT NULL,
  status TEXT NOT NULL,
  failed_on TEXT NOT NULL,
  results TEXT NOT NULL
);

-- A run that was one part of a sweep has a row from its start, and a second once it has finished.
CREATE TABLE shards (
  run INTEGER NOT NULL REFERENCES runs,
  suite TEXT NOT NULL,
  problems_hash TEXT NOT NULL,
  shard INTEGER NOT NULL,
  shard_count INTEGER NOT NULL,
  finished INTEGER NOT NULL
);
)sql",
                                                                      R"sql(
-- The views read a geometry's fields from its JSON, so a new field needs no column.
CREATE TABLE geometries_as_json (
  id INTEGER PRIMARY KEY,
  json TEXT NOT NULL UNIQUE
);
INSERT INTO geometries_as_json SELECT id, json FROM geometries;
DROP TABLE geometries;
-- Otherwise renaming would stumble over the views, until they are made anew.
PRAGMA legacy_alter_table = ON;
ALTER TABLE geometries_as_json RENAME TO geometries;

CREATE INDEX trials_by_problem ON trials (problem);

-- 1 where a table lacks something until each of the suite's problems has an outcome or a finalist.
ALTER TABLE suites ADD COLUMN awaited INTEGER NOT NULL DEFAULT 0;
UPDATE suites SET awaited = run IN (SELECT run FROM shards);

-- The run came to the end of this problem, with or without a winner.
CREATE TABLE outcomes (
  run INTEGER NOT NULL REFERENCES runs,
  problem INTEGER NOT NULL REFERENCES problems
);

-- A run that measures afresh, or continues such a run, has a row from its start. `begun_by` is the first of
-- them, which gets a second row once the whole suite is measured.
CREATE TABLE renewals (
  run INTEGER NOT NULL REFERENCES runs,
  begun_by INTEGER NOT NULL REFERENCES runs,
  finished INTEGER NOT NULL
);

-- A candidate passed the edge calls that `key` stands for.
CREATE TABLE edge_passes (
  run INTEGER NOT NULL REFERENCES runs,
  key TEXT NOT NULL
);

-- A submitted build gave a wrong result, of which no trial is stored.
CREATE TABLE wrong_entries (
  run INTEGER NOT NULL REFERENCES runs,
  kernel TEXT NOT NULL,
  kernel_hash TEXT NOT NULL
);
)sql",
                                                                      R"sql(
-- The commit of the working folder's repository, if it is in one.
ALTER TABLE runs ADD COLUMN source_commit TEXT NOT NULL DEFAULT '';
ALTER TABLE entries ADD COLUMN author TEXT NOT NULL DEFAULT '';

-- The files of one build of a Python plugin, for exports.
CREATE TABLE sources (
  hash TEXT NOT NULL,
  json TEXT NOT NULL
);
)sql"};

// By name. A later field comes last, so that the earlier columns keep their places.
std::map<std::string, std::string> view_definitions() {
  std::string first;
  std::string later;
  for (const Field& field : geometry_fields()) {
    const Json value = field.to_json(field.default_value);
    (field.always_stored ? first : later) +=
        fmt::format(", CAST(coalesce(json_extract(geometries.json, '$.{0}'), '{1}') AS {2}) AS \"{0}\"",
                    field.name, plain_text(value),
                    value.is_string() ? "TEXT"
                    : field.is_real() ? "REAL"
                                      : "INTEGER");
  }
  const auto view = [&](const char* name, const char* own_columns, const char* tables,
                        const char* last = "") {
    return std::pair<std::string, std::string>(
        name,
        fmt::format(
            "CREATE VIEW {} AS SELECT label, device, backend, mode{}, lengths, q_len, kernel, params, {}{}{}"
            " FROM {} JOIN runs ON runs.id = run JOIN geometries ON geometries.id = geometry",
            name, first, own_columns, later, last, tables));
  };
  constexpr const char* kTrialColumns =
      "run, round, sm_scale, batch, kv_len, status, median_us, floor_us, rel_error, plan_us, format_loss,"
      " holdout, message, samples_us, coalesce(json_extract(problems.json, '$.kv_capacity'), 0) AS "
      "kv_capacity";
  constexpr const char* kLists = ", coalesce(json_extract(problems.json, '$.lists'), 'clustered') AS lists";
  return {
      view("timings", kTrialColumns, "trials JOIN problems ON problems.id = problem AND holdout < 2", kLists),
      view("draws", kTrialColumns, "trials JOIN problems ON problems.id = problem AND holdout >= 2", kLists),
      view("routes", "batch_min, batch_max, kv_len_min, kv_len_max, any_length", "regions")};
}

void update_views(const Connection& connection) {
  for (const auto& [name, definition] : view_definitions()) {
    const bool current =
        Statement(connection, "SELECT 1 FROM sqlite_master WHERE sql = ?").bind(definition).step();
    if (!current) connection.execute(fmt::format("DROP VIEW IF EXISTS {}; {}", name, definition));
  }
}

int64_t version_of(const Connection& connection) {
  Statement query(connection, "PRAGMA user_version");
  query.step();
  return query.integer(0);
}

}  // namespace

bool is_sqlite_file(const std::filesystem::path& path) {
  std::error_code ignored;
  std::string start(kSignature.size(), '\0');
  // A pipe can be read only once, and can only be text.
  return std::filesystem::is_regular_file(path, ignored) &&
         std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start)) && start == kSignature;
}

bool check_database_file(const std::filesystem::path& path) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) return false;
  if (!std::filesystem::is_regular_file(path, error))
    reject("{}: not a file; give --db a file's name", path.string());
  if (std::filesystem::file_size(path, error) == 0) return false;

  constexpr size_t kVersionOffset = 60;
  constexpr size_t kApplicationOffset = 68;
  std::array<char, 100> header{};
  std::ifstream file(path, std::ios::binary);
  if (!file) fail(MLA_ERROR_IO, "{}: cannot be read; check its permissions", path.string());
  file.read(header.data(), header.size());
  const auto big_endian = [&](size_t offset) {
    uint32_t value = 0;
    for (size_t i = 0; i < 4; ++i) value = value << 8 | static_cast<uint8_t>(header.at(offset + i));
    return value;
  };
  if (!file || std::string_view(header.data(), kSignature.size()) != kSignature ||
      big_endian(kApplicationOffset) != kApplicationId) {
    reject("{}: not an mla-tune database, and left untouched; choose another --db", path.string());
  }
  if (big_endian(kVersionOffset) > kDatabaseFormatVersion) {
    reject("{}: format version {} is newer than this release's {}; upgrade mla-tune", path.string(),
           big_endian(kVersionOffset), kDatabaseFormatVersion);
  }
  return true;
}

bool is_up_to_date(const Connection& connection) { return version_of(connection) == kDatabaseFormatVersion; }

void migrate(const Connection& connection) {
  connection.transact([&] {
    const int64_t found = version_of(connection);
    if (found > kDatabaseFormatVersion)
      reject("the database has the newer format version {}; upgrade mla-tune", found);
    for (int64_t version = found; version < kDatabaseFormatVersion; ++version) {
      connection.execute(kMigrations.at(version));
      connection.execute(
          fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}", kApplicationId, version + 1));
    }
    check_fields_are_known(connection);
    update_views(connection);
  });
}

// Reading on without the field would take two geometries for one.
void check_fields_are_known(const Connection& connection) {
  Statement key(connection, "SELECT DISTINCT key FROM geometries, json_each(geometries.json)");
  while (key.step()) {
    if (std::ranges::count(geometry_fields(), key.text(0), &Field::name) == 0) {
      reject("{}: it has the field '{}', which this release lacks; upgrade mla-tune, or choose another --db",
             connection.path().string(), key.text(0));
    }
  }
}

}  // namespace mla
