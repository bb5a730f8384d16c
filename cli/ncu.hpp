// Runs a command under Nsight Compute.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace mla::cli {

struct NcuRun {
  std::filesystem::path program;
  std::filesystem::path report;    // empty for none
  std::vector<std::string> flags;  // the user's, which replace ours of the same name
  bool prints_to_stderr = false;
};

// With the suffix that ncu would add.
std::filesystem::path ncu_report_name(const std::string& out);

// Runs this program with `words`. Throws unless ncu succeeds, and writes the report that was asked for.
void run_under_ncu(const NcuRun& run, const std::vector<std::string>& words);

}  // namespace mla::cli
