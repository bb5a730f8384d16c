#include "spec/features.hpp"

#include "spec/fields.hpp"
#include "spec/spelling.hpp"

namespace mla {
namespace {

// The one feature of a step. Its bit follows those of the geometry.
constexpr const char* kLongDrafts = "q_len_16";

struct Feature {
  std::string word;
  const Field* field;
  std::optional<double> value;  // Without one, it is any value but the default.

  bool is_needed_by(const mla_geometry& geometry) const {
    return value ? field->get(geometry) == *value : field->get(geometry) != field->default_value;
  }
};

const std::vector<Feature>& all_features() {
  static const std::vector<Feature> features = [] {
    std::vector<Feature> all;
    for (const Field& field : geometry_fields()) {
      if (field.role == Field::Role::kOption) all.push_back({field.member_name(), &field, {}});
      for (size_t value = 0; field.feature_prefix != nullptr && value < field.values.size(); ++value)
        all.push_back({field.feature_prefix + std::string(field.values[value]), &field, value});
    }
    return all;
  }();
  return features;
}

}  // namespace

Features::Features(std::string_view words) {
  std::vector<std::string_view> known;
  for (const Feature& feature : all_features()) known.emplace_back(feature.word);
  known.emplace_back(kLongDrafts);
  for (const std::string& word : words_in(words)) named_.set(index_of("feature", known, word));
}

std::optional<std::string> Features::refusal(const mla_geometry& geometry) const {
  for (size_t index = 0; const Feature& feature : all_features()) {
    if (!named_[index++] && feature.is_needed_by(geometry)) return "does not support " + feature.word;
  }
  return std::nullopt;
}

std::optional<std::string> Features::refusal(const mla_geometry& geometry, const mla_step& step) const {
  if (auto reason = refusal(geometry)) return reason;
  if (step.q_len <= MLA_BASIC_Q_LEN || named_[all_features().size()]) return std::nullopt;
  return fmt::format("does not support a q_len above {}", MLA_BASIC_Q_LEN);
}

std::vector<std::string> Features::words() const {
  std::vector<std::string> named;
  for (size_t index = 0; const Feature& feature : all_features()) {
    if (named_[index++]) named.push_back(feature.word);
  }
  if (named_[all_features().size()]) named.emplace_back(kLongDrafts);
  return named;
}

}  // namespace mla
