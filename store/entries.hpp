// Suites and submitted entries: what leaderboards are made of, beside the tuner's trials.
#pragma once

#include "store/store.hpp"

namespace mla {

// What one entry did on one shape. The problem has the format that it read and the precision that it met.
struct EntryResult {
  Problem problem;
  Candidate candidate;
  std::vector<std::vector<double>> rounds_us;
  double floor_us = 0;
  double rel_error = 0;
  bool read_several_formats = false;  // the problem then has the smallest
};

struct EntryRecord {
  std::string name;
  std::string kind;    // python, plugin or source
  std::string source;  // its path
  std::string hash;    // of its content
  std::string remark;  // why it was rejected, or why it was timed in another mode
  Status status = Status::kOk;
  std::string failed_on;  // the shape; empty if it never came to one
  std::vector<EntryResult> results;
  std::string author;
};

// A run that was given a shape file.
struct SuiteRun {
  Series series;
  std::string started_at;
  int method_version = 1;
  std::string source_commit;
  std::string suite;
  std::vector<Problem> problems;
  std::vector<std::string> built_in;  // the kernels of the build that ran it
  std::vector<EntryRecord> entries;   // none if it only tuned
};

// Both or neither are stored.
void add_suite(const Store& store, const Run& run, const std::string& name,
               const std::vector<Problem>& problems, const std::vector<EntryRecord>& entries = {});

// The accepted entries, without their results. Oldest first.
std::vector<EntryRecord> accepted_entries(const Store& store);

// Oldest first.
std::vector<SuiteRun> suite_runs(const Store& store);

}  // namespace mla
