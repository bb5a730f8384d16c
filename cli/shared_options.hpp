// Options that several commands take.
#pragma once

#include "cli/command_line.hpp"
#include "store/series.hpp"

namespace mla::cli {

inline constexpr const char* kDefaultDatabase = "results/mla.db";

struct DeviceArguments {
  std::string backend = "auto";
  int device = 0;
  std::vector<std::string> plugins;
};

// Where a routing table comes from: a file, or the series of a database that the rest chooses.
struct TableArguments {
  std::string file;
  std::string database = kDefaultDatabase;
  std::string label;
  std::string backend = "auto";
  std::string mode;
  std::string device;
};

void add_backend(
    Options& options, std::string& backend,
    const std::string& help = "Where to run; auto takes a GPU if there is one, and gpu insists on one");
void add_mode(Options& options, std::string& mode, const std::string& help);
void add_kernel_filter(Options& options, std::vector<std::string>& patterns);
void add_plugins(Options& options, std::vector<std::string>& plugins);
void add_one_device(Options& options, DeviceArguments& arguments);
void add_device_options(Options& options, DeviceArguments& arguments);  // that, and plugins
void add_table_options(Options& options, TableArguments& arguments);

}  // namespace mla::cli
