#include "cli/model_hub.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdio>
#include <memory>

#include "base/error.hpp"
#include "cli/programs.hpp"
#include "spec/spelling.hpp"

namespace mla::cli {
namespace {

bool is_part_of_hub_name(std::string_view part) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
  };
  return !part.empty() && !part.starts_with('-') && !part.starts_with('.') &&
         std::ranges::all_of(part, is_allowed);
}

std::string last_line_of(std::FILE* file) {
  if (std::fseek(file, 0, SEEK_SET) != 0) return {};
  std::string last;
  for (std::array<char, 4096> line{}; std::fgets(line.data(), line.size(), file) != nullptr;)
    last = line.data();
  return last.substr(0, last.find('\n'));
}

}  // namespace

bool is_hub_name(const std::string& model) {
  const size_t slash = model.find('/');
  if (slash == std::string::npos || lower_case(model).ends_with(".json")) return false;
  const std::string owner = model.substr(0, slash);
  std::error_code ignored;
  return is_part_of_hub_name(owner) && is_part_of_hub_name(model.substr(slash + 1)) &&
         !std::filesystem::exists(owner, ignored);
}

std::filesystem::path fetch_model_config(const std::string& name) {
  const std::filesystem::path client = find_program("hf");
  if (client.empty()) {
    reject(
        "{}: no such file; to fetch it from Hugging Face, put `hf` on the PATH with `pip install "
        "huggingface_hub`",
        name);
  }
  const auto close = [](std::FILE* file) { static_cast<void>(std::fclose(file)); };
  const std::unique_ptr<std::FILE, decltype(close)> output(std::tmpfile(), close);
  if (!output) fail(MLA_ERROR_IO, "cannot make a temporary file for the output of {}", client.string());
  if (run_in_foreground({client, "download", name, "config.json", "--quiet"}, fileno(output.get())) != 0)
    reject("{}: no such file, and `hf download` could not fetch its config.json; its own words are above",
           name);
  std::filesystem::path config = last_line_of(output.get());
  if (config.filename() != "config.json")
    reject("{}: `hf download` did not say where it put the config.json; give that file", name);
  return config;
}

}  // namespace mla::cli
