// One side of a comparison, wherever it came from.
#pragma once

#include <set>

#include "tuning/candidate_record.hpp"

namespace mla {

// How one build did on one problem.
struct Measurement {
  Problem problem;
  Candidate candidate;                      // the fastest that works
  std::vector<std::vector<double>> rounds;  // the samples of each, in us; none where nothing works
  std::optional<double> floor_us;
  std::set<std::string> runs;                 // the identities of those that gave the rounds
  std::map<std::string, std::string> faults;  // what went wrong, by candidate
  std::string remark;                         // why there are no rounds

  std::optional<double> time_us() const;

  // A wrong result, a crash and the like is a fault. What is only the machine's state becomes the remark.
  void add_failure(const Trial& trial);
};

struct Recording {
  std::string source;  // the file, for messages
  Series series;
  int method_version = mla::method_version(series.device, series.mode);
  std::string measured_at;
  std::string host;
  std::vector<Measurement> measurements;
  std::vector<Problem> unfinished;  // that its suites have and it lacks
};

// Round 0 is left out, since it chose the finalists and so flatters them.
Measurement measurement_of(const Problem& problem, const std::vector<CandidateRecord>& records);

// Of the series that choose_series takes. Those on the device and in the mode of `partner` come first, and
// its own comes last.
Recording read_recording(const std::filesystem::path& database, const TableFilter& filter,
                         const Recording* partner = nullptr);

// A recording as text that can be kept in version control: JSON with one problem a line.
std::string baseline_text(const Recording& recording);

// From a baseline or a database, whichever the file is. The filter applies to a database.
Recording read_side(const std::filesystem::path& path, const TableFilter& filter,
                    const Recording* partner = nullptr);

}  // namespace mla
