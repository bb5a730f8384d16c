#pragma once

#include <filesystem>
#include <string>

namespace mla {

inline constexpr const char* kPythonEntry = "python";

// What the user submits.
struct Entry {
  std::filesystem::path path;
  std::string name;  // a plugin's kernels go by their own names
  std::string kind;  // kPythonEntry, "source" or "plugin"
  std::string hash;
  bool ready_made = false;
};

// A file, or where there is none "pytorch", "flashinfer" or "flashmla". Anything else is bad input.
Entry find_entry(const std::string& given);

}  // namespace mla
