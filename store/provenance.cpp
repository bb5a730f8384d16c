#include "store/provenance.hpp"

#include "store/schema.hpp"
#include "store/store.hpp"

namespace mla {
namespace {

constexpr const char* kShardRuns =
    "SELECT DISTINCT run, problems_hash || '/' || shard_count AS sweep,"
    " 'shard ' || shard || '/' || shard_count AS place FROM shards";

// The runs of one command's cards share its seed.
constexpr const char* kUndividedRuns =
    "SELECT id AS run, '' AS sweep, '' AS place FROM runs"
    " WHERE seed NOT IN (SELECT seed FROM runs WHERE id IN (SELECT run FROM shards))";

struct Part {
  std::string name;
  std::map<std::string, std::string> versions;  // of the driver and of each kernel
};

using PartsByTable = std::map<std::string, std::map<std::string, Part>>;

void add_parts(const Store& store, const char* runs_sql, PartsByTable& tables) {
  Statement row(
      store.connection(),
      fmt::format(
          "SELECT json_array(label, fingerprint, mode, sweep), place, device_json, kernel, kernel_hash"
          " FROM ({}) AS part JOIN runs ON runs.id = part.run JOIN trials ON trials.run = part.run"
          " GROUP BY part.run, kernel, kernel_hash ORDER BY max(trials.id)",
          runs_sql));
  const std::string path = store.connection().path().string();
  std::map<std::pair<std::string, std::string>, Part> found;
  read_rows(row, [&] {
    const std::string place = row.text(1);
    Part& part = found[{row.text(0), place.empty() ? path : place}];
    part.name = place.empty() ? path : fmt::format("{} in {}", place, path);
    part.versions["driver"] = device_from_json(parse_json(row.text(2))).driver;
    part.versions["build of " + row.text(3)] = row.text(4);
  });
  for (auto& [key, part] : found) tables[key.first][key.second] = std::move(part);
}

}  // namespace

void check_provenance(const std::filesystem::path& target,
                      const std::vector<std::filesystem::path>& sources) {
  PartsByTable tables;
  if (check_database_file(target)) add_parts(Store(target, Store::Access::kRead), kShardRuns, tables);
  for (const std::filesystem::path& path : sources) {
    const Store source(path, Store::Access::kRead);
    add_parts(source, kShardRuns, tables);
    add_parts(source, kUndividedRuns, tables);
  }
  for (const auto& [table, parts] : tables) {
    std::map<std::string, const Part*> first_with;
    for (const auto& [place, part] : parts) {
      for (const auto& [what, version] : part.versions) {
        const Part& other = *first_with.try_emplace(what, &part).first->second;
        if (other.versions.at(what) == version) continue;
        reject("{} was measured with another {} ({}) than {} ({}); tune them alike, or under two labels",
               part.name, what, version, other.name, other.versions.at(what));
      }
    }
  }
}

}  // namespace mla
