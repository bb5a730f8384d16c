// Reading values out of a shape file, as people write them. Every refusal names the file and the line.
#pragma once

#include <yaml-cpp/yaml.h>

#include <filesystem>
#include <map>
#include <memory>
#include <vector>

#include "base/error.hpp"
#include "spec/spelling.hpp"
#include "workloads/shapes/suggestion.hpp"

namespace mla {

inline constexpr size_t kMostValues = 4096;  // of one field

class YamlValue {
 public:
  static YamlValue load(const std::filesystem::path& path);

  // A value that was built from the command line, whose place is its option.
  static YamlValue of_option(const std::string& option, const std::string& key, const YAML::Node& node) {
    return {node, std::make_shared<File>(File{option}), key, kNoLine};
  }

  // "shapes/a.yaml:12"
  std::string place() const;

  template <typename... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    reject("{}: {}", place(), fmt::format(format, std::forward<Args>(args)...));
  }

  // Adds this value's place to what `body` rejects.
  template <typename Body>
  auto located(Body&& body) const {
    try {
      return body();
    } catch (const Error& error) {
      refuse("{}", error.what());
    }
  }

  bool is_null() const { return node_.IsNull(); }
  bool is_empty() const { return is_null() || (is_list() && node_.size() == 0); }
  bool is_map() const { return node_.IsMap(); }
  bool is_list() const { return node_.IsSequence(); }
  const std::string& key() const { return key_; }  // as it was written

  // By lower-case key, with merge keys resolved. A repeated key is refused.
  std::map<std::string, YamlValue> fields() const;
  // The items of a list, or the value itself.
  std::vector<YamlValue> items() const;
  // A value that the file implies at this place, written as YAML.
  YamlValue standing_for(const std::string& yaml) const { return {YAML::Load(yaml), file_, key_, line_}; }

  std::string text() const;
  int32_t count(int32_t least, int32_t most) const;
  double real() const;
  // Of another file, which is relative to this one.
  std::filesystem::path path() const { return std::filesystem::path(file_->name).parent_path() / text(); }
  // From a value, a range, or a list of either; without repeats.
  std::vector<int32_t> counts(int32_t least, int32_t most) const;

 private:
  static constexpr int kNoLine = -1;  // as yaml-cpp marks a node that it did not parse

  struct File {
    std::string name;
    size_t values_read = 0;
  };

  YamlValue(const YAML::Node& node, std::shared_ptr<File> file, std::string key, int line)
      : node_(node), file_(std::move(file)), key_(std::move(key)), line_(line) {}

  void count_read(size_t values) const;
  void collect_fields(std::map<std::string, YamlValue>& fields, int& merges_left) const;
  std::vector<int32_t> range(int32_t least, int32_t most) const;

  YAML::Node node_;
  std::shared_ptr<File> file_;
  std::string key_;
  int line_;  // from 0
};

}  // namespace mla
