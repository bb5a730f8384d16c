// Reading values out of a model's config, as people and programs write them.
#pragma once

#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <vector>

#include "base/error.hpp"

namespace mla {

// One JSON object, by lower-case name and with synonyms renamed. A null is as good as absent, except that it
// takes no default. Refusals name the field, and leave the file to the caller. It points into the object.
class Settings {
 public:
  explicit Settings(const nlohmann::json& object, std::string prefix = "");

  bool has(const std::string& name) const { return values_.contains(name); }
  // Present, and none of false, 0 and empty.
  bool is_on(const std::string& name) const;
  // Written, as one of those or as null.
  bool is_off(const std::string& name) const { return has(name) ? !is_on(name) : nulls_.contains(name); }
  bool is_section(const std::string& name) const { return has(name) && at(name).is_object(); }
  bool is_list(const std::string& name) const { return has(name) && at(name).is_array(); }
  std::vector<std::string> names() const;
  std::string path(const std::string& name) const { return prefix_ + name; }

  int32_t count_or(const std::string& name, int32_t least, int32_t most, int32_t otherwise) const {
    return has(name) ? count(name, least, most) : otherwise;
  }

  // These refuse a field that is absent.
  int32_t count(const std::string& name, int32_t least, int32_t most) const;
  double real(const std::string& name, double least) const;
  std::string word(const std::string& name) const;     // in lower case
  std::string letters(const std::string& name) const;  // likewise, but a string of any length
  std::vector<std::string> words(const std::string& name) const;
  Settings section(const std::string& name) const;
  size_t length(const std::string& name) const;               // of a list
  bool lists(const std::string& name, int32_t number) const;  // whether a list of layers has this one
  // Only that item of a list, under the list's name.
  Settings item(const std::string& name, size_t index) const;

  void set(const std::string& name, nlohmann::json value);
  void set_default(const std::string& name, nlohmann::json value);
  void take(const std::string& name, const Settings& other, const std::string& other_name);  // if it has that
  void remove(const std::string& name) { values_.erase(name); }

 private:
  using Value = std::shared_ptr<const nlohmann::json>;  // It owns only what was set.

  const nlohmann::json& at(const std::string& name) const;
  std::string scalar(const nlohmann::json& value, const std::string& name) const;

  std::map<std::string, Value> values_;
  std::set<std::string> nulls_;
  std::string prefix_;
};

}  // namespace mla
