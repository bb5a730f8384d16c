#include "workloads/models/settings.hpp"

#include <algorithm>
#include <charconv>
#include <ranges>

#include "spec/spelling.hpp"

namespace mla {
namespace {

constexpr size_t kLongestQuote = 64;

// By usual name. Where a config has several, the first counts.
const auto& synonyms() {
  static const std::map<std::string, std::vector<std::string>> names{
      {"num_attention_heads", {"attention_heads", "n_head", "n_heads", "num_heads"}},
      {"num_key_value_heads",
       {"multi_query_group_num", "n_head_kv", "n_kv_heads", "num_attention_groups", "num_kv_heads"}},
      {"hidden_size", {"d_model", "dim", "embed_dim", "n_embd"}},
      {"head_dim", {"kv_channels"}},
      {"num_hidden_layers", {"layers", "n_layer", "n_layers", "num_layers"}},
      {"max_position_embeddings", {"max_seq_len", "n_positions"}},
      {"text_config", {"language_config", "llm_config", "thinker_config"}},
      {"dtype", {"torch_dtype"}},
      {"quantization_config", {"compression_config"}},
      {"sliding_window_pattern",
       {"_sliding_window_pattern", "global_attention_every_n_layers", "global_attn_every_n_layers"}},
      {"layer_types", {"layers_block_type"}},
      {"rope_type", {"type"}}};
  return names;
}

}  // namespace

Settings::Settings(const nlohmann::json& object, std::string prefix) : prefix_(std::move(prefix)) {
  for (const auto& [written, value] : object.items()) {
    std::string name = lower_case(trimmed(written));
    std::ranges::replace(name, '-', '_');
    if (value.is_null()) {
      nulls_.insert(name);
      continue;
    }
    const auto [first, is_new] = values_.emplace(name, Value(Value(), &value));
    if (!is_new && (value.is_structured() || *first->second != value))
      reject("{} is given twice, in different spellings; keep one", path(name));
  }
  // The usual name wins, as it does in the libraries that load these files.
  for (const auto& [usual, others] : synonyms()) {
    for (const std::string& other : others) {
      if (has(other)) values_.emplace(usual, values_.at(other));
    }
  }
}

bool Settings::is_on(const std::string& name) const {
  if (!has(name)) return false;
  if (at(name).is_structured()) return !at(name).empty();
  static const std::set<std::string> off{"", "0", "0.0", "false", "no", "off", "none", "null"};
  return !off.contains(word(name));
}

std::vector<std::string> Settings::names() const {
  const auto all = std::views::keys(values_);
  return {all.begin(), all.end()};
}

const nlohmann::json& Settings::at(const std::string& name) const {
  if (!has(name)) reject("{} is missing; add it, or use the model's own config.json", path(name));
  return *values_.at(name);
}

std::string Settings::scalar(const nlohmann::json& value, const std::string& name) const {
  if (value.is_structured()) reject("{} needs a single value, not a list or an object", path(name));
  return lower_case(value.is_string() ? trimmed(value.get<std::string>()).substr(0, kLongestQuote)
                                      : value.dump());
}

std::string Settings::word(const std::string& name) const { return scalar(at(name), name); }

std::string Settings::letters(const std::string& name) const {
  if (!at(name).is_string()) reject("{} must be a string with a letter for each layer", path(name));
  return lower_case(trimmed(at(name).get<std::string>()));
}

int32_t Settings::count(const std::string& name, int32_t least, int32_t most) const {
  const std::string written = word(name);
  int32_t value = 0;
  try {
    value = parse_count(written);
  } catch (const Error& error) {
    reject("{}: {}", path(name), error.what());
  }
  if (value < least || value > most)
    reject("{} is {}; use a value from {} to {}", path(name), written, least, most);
  return value;
}

double Settings::real(const std::string& name, double least) const {
  constexpr double kMost = 1e9;
  const std::string written = word(name);
  double value = 0;
  const auto [end, error] = std::from_chars(written.data(), written.data() + written.size(), value);
  if (error != std::errc() || end != written.data() + written.size() || !(value >= least) || value > kMost)
    reject("{} is '{}'; use a number from {} to {}, with a decimal point", path(name), written, least, kMost);
  return value;
}

std::vector<std::string> Settings::words(const std::string& name) const {
  std::vector<std::string> all;
  all.reserve(length(name));
  for (const nlohmann::json& item : at(name)) all.push_back(scalar(item, name));
  return all;
}

Settings Settings::section(const std::string& name) const {
  if (!at(name).is_object()) reject("{} must be an object", path(name));
  return Settings(at(name), path(name) + ".");
}

size_t Settings::length(const std::string& name) const {
  if (!at(name).is_array()) reject("{} must be a list", path(name));
  return at(name).size();
}

bool Settings::lists(const std::string& name, int32_t number) const {
  constexpr size_t kMostItems = 2048;  // It is searched for each layer.
  if (length(name) > kMostItems) reject("{} has more than {} items", path(name), kMostItems);
  for (size_t index = 0; index < length(name); ++index) {
    if (item(name, index).count(name, 0, INT32_MAX) == number) return true;
  }
  return false;
}

Settings Settings::item(const std::string& name, size_t index) const {
  if (index >= length(name)) reject("{} has only {} items, which is too few", path(name), length(name));
  Settings only(nlohmann::json::object(), prefix_);
  only.values_[name] = Value(values_.at(name), &at(name)[index]);
  return only;
}

void Settings::set(const std::string& name, nlohmann::json value) {
  values_[name] = std::make_shared<const nlohmann::json>(std::move(value));
}

void Settings::set_default(const std::string& name, nlohmann::json value) {
  if (!has(name) && !nulls_.contains(name)) set(name, std::move(value));
}

void Settings::take(const std::string& name, const Settings& other, const std::string& other_name) {
  if (other.has(other_name)) values_[name] = other.values_.at(other_name);
}

}  // namespace mla
