// Options that several commands take.
#pragma once

#include "cli/command_line.hpp"
#include "leaderboard/python_launch.hpp"
#include "store/series.hpp"
#include "workloads/shapes/suite.hpp"

namespace mla::cli {

inline constexpr const char* kDefaultDatabase = "results/mla.db";

struct DeviceArguments {
  std::string backend = "auto";
  int device = 0;
  std::vector<std::string> plugins;
  bool peers = false;
  std::string python = default_python();
};

// Where a command's suite comes from: a shape file, or a model with a grid of ours.
struct SuiteArguments {
  std::string shapes;
  std::string model;
  std::string model_family;
  std::string q_dtype;
  int tp = 0;  // here and below, 0 is for not given
  int page_size = 0;
  std::vector<std::string> kv_formats;
};

// Where a routing table comes from: a file, or the series of a database that the filter chooses.
struct TableArguments : TableFilter {
  std::string file;
  std::string database = kDefaultDatabase;
};

void add_backend(
    Options& options, std::string& backend,
    const std::string& help = "Where to run; auto takes a GPU if there is one, and gpu insists on one");
void add_mode(
    Options& options, std::string& mode,
    const std::string& help = "graph: as an engine runs (default). cold: single launches after a flush");
void add_kernel_filter(Options& options, std::vector<std::string>& patterns);
void add_plugins(Options& options, DeviceArguments& arguments);
void add_one_device(Options& options, DeviceArguments& arguments);
void add_device_options(Options& options, DeviceArguments& arguments);  // that, and plugins
void add_table_options(Options& options, TableArguments& arguments);

void add_suite_options(Options& options, SuiteArguments& arguments,
                       const std::string& shapes_name = "--shapes");
Suite load_suite(const SuiteArguments& arguments);

}  // namespace mla::cli
