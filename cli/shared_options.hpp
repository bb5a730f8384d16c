// Options that several commands take.
#pragma once

#include "cli/command_line.hpp"
#include "leaderboard/python_launch.hpp"
#include "store/series.hpp"
#include "workloads/shapes/field_options.hpp"

namespace mla::cli {

inline constexpr const char* kDefaultDatabase = "results/mla.db";

struct DeviceArguments {
  std::string backend = "auto";
  int device = 0;
  std::vector<std::string> plugins;
  bool peers = false;
  std::string python = default_python();
};

// Where a command's suite comes from: a shape file, a model with a grid of ours, or fields alone.
struct SuiteArguments {
  std::string shapes;
  std::string model;
  std::string model_family;
  int tp = 0;  // 0 is for not given
  FieldOptions fields;

  bool has(const std::string& field) const { return fields.contains(field) && !fields.at(field).empty(); }
  bool has_source() const { return !shapes.empty() || !model.empty(); }
  bool is_given() const;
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

// For a command that has sizes of its own: the same without batch, kv_len and q_len. It gives the first two
// for where there is neither a file nor a model.
void add_layer_options(Options& options, SuiteArguments& arguments,
                       const std::string& shapes_name = "--shapes");
void add_field_option(Options& options, SuiteArguments& arguments, const std::string& name);
Suite load_layers(SuiteArguments arguments, const std::string& batch, const std::string& kv_len);

}  // namespace mla::cli
