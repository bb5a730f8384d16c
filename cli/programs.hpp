// Finds and runs other programs.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace mla::cli {

// A name is looked up in PATH. Empty if there is no such program.
std::filesystem::path find_program(const std::string& name);

// Unlike a worker it keeps the terminal, so it shows its progress and hears Ctrl-C. Its standard output goes
// to `output_file`. Returns the status of waitpid.
int run_in_foreground(std::vector<std::string> words, int output_file);

}  // namespace mla::cli
