// Where a command's suite comes from: a shape file, or a model with a grid of ours.
#pragma once

#include "cli/command_line.hpp"
#include "workloads/shapes/suite.hpp"

namespace mla::cli {

struct SuiteArguments {
  std::string shapes;
  std::string model;
  std::string model_family;
  std::string q_dtype;
  int tp = 0;  // here and below, 0 is for not given
  int page_size = 0;
  std::vector<std::string> kv_formats;
};

void add_suite_options(Options& options, SuiteArguments& arguments,
                       const std::string& shapes_name = "--shapes");
Suite load_suite(const SuiteArguments& arguments);

}  // namespace mla::cli
