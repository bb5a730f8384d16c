#pragma once

#include "harness/trial.hpp"
#include "store/sqlite.hpp"

namespace mla {

// Trials are reused, and routes fitted, within one series.
struct Series {
  std::string label;
  DeviceDescription device;
  Mode mode = Mode::kGraph;

  auto key() const { return std::tuple(label, device.fingerprint(), mode); }
};

struct Run {
  int64_t id;
  Series series;
};

// A run as it was stored.
struct RunRecord {
  Run run;
  std::string started_at;  // ISO 8601, in UTC
  std::string host;
  std::string command;
  int method_version;
  std::string identity;  // tells it from every other run, also in copied and merged databases
  int64_t trials;
  std::string source_commit;  // of the folder that it was started in; may be empty
};

struct KeyedTrial {
  std::string key;
  Trial trial;
  int64_t run = 0;
  int method_version = 1;
};

// How one problem fared from run to run.
struct Progression {
  struct Step {
    int64_t run;
    Candidate candidate;  // the fastest
    double time_us;
  };

  Problem problem;
  std::vector<Step> steps;  // oldest first
};

// Why a problem was measured. It is stored as this number, in the column `holdout`.
enum class Purpose : uint8_t {
  kShape,    // the suite has it
  kHoldout,  // to judge or compare, and never to fit
  kDraw,     // a route will serve loads like it
  kTrace     // the user gave it as a load for any length
};

struct History {
  Problem problem;
  Purpose purpose;
  std::vector<KeyedTrial> trials;                   // oldest first
  std::map<std::string, std::string> wrong_builds;  // by kernel: where the build of its trials was wrong

  bool is_shape() const { return purpose == Purpose::kShape; }
};

// What a run has found out about one problem since it last wrote.
struct Findings {
  std::vector<Trial> trials;
  std::vector<std::string> edge_passes;  // keys
  bool finished = false;                 // the run is done with the problem
};

inline bool filter_admits(const std::string& wanted, const std::string& value) {
  return wanted.empty() || wanted == value;
}

// Empty fields match anything.
struct TableFilter {
  std::string label;
  std::string backend;
  std::string mode;
  std::string device;  // a part of its name or fingerprint

  bool admits(const Series& series) const;
};

// What was stored can only fail to parse if the file was changed behind our back.
template <typename Body>
auto reading(Body&& body) {
  constexpr const char* kDamaged = "the database is damaged ({}); restore it, or choose another --db";
  try {
    return body();
  } catch (const DatabaseError&) {
    throw;
  } catch (const Json::exception& error) {
    reject(kDamaged, error.what());
  } catch (const Error& error) {
    reject(kDamaged, error.what());
  }
}

// Calls `visit` at each of the statement's rows, as `reading` does.
inline void read_rows(Statement& row, const std::function<void()>& visit) {
  reading([&] {
    while (row.step()) visit();
  });
}

class Store {
 public:
  enum class Access : uint8_t { kRead, kWrite };

  // For writing, the file and its folder are made as needed. Reading leaves an older format as it is.
  Store(const std::filesystem::path& path, Access access);

  Run begin_run(const Series& series, const std::string& command, uint64_t seed);

  // Commits before it returns.
  void add(const Run& run, const Problem& problem, Purpose purpose, const Findings& findings);

  // Every trial, also those that no longer count; see store/current.hpp. Ordered by their first trials.
  std::vector<History> all_trials(const Series& series) const;

  // Those that have trials, oldest first.
  std::vector<RunRecord> runs() const;

  // A candidate counts in the run that gave it `last_round`, with the mean of that run's rounds after round
  // 0.
  std::vector<Progression> progressions(int last_round) const;

  // Changes whenever something is added that a fit of the series reads.
  int64_t revision(const Series& series) const;

  // Replaces the series' routes with a fit of that revision. If the series has moved on, whoever moved it
  // will store a later fit, and nothing is written.
  void store_routes(const Run& run, const RoutingTable& table, int64_t fitted_revision);

  // Nothing if the series has no routes, or has trials of a later run than the one that fitted them.
  std::optional<RoutingTable> stored_routes(const Series& series) const;

  // For the rest of this folder.
  const Connection& connection() const { return connection_; }
  // In `sql`, {0} is the condition that the column `run` is of the series, and ?4 is the first of `more`.
  Statement in_series(const Series& series, std::string_view sql, std::vector<Cell> more = {}) const;

 private:
  int64_t geometry_id(const mla_geometry& geometry);
  int64_t problem_id(const Problem& problem);

  Connection connection_;
};

}  // namespace mla
