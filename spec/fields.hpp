// The one table of a problem's fields. Shape files, JSON, keys, titles, flags, SQL views, exports, case
// files, kernels' features and the Python package all read it.
#pragma once

#include <span>
#include <variant>

#include "spec/problem.hpp"

namespace mla {

struct Field {
  // All but the last are the geometry.
  enum class Role : uint8_t {
    kOption,   // changes the result, and is off at its default. Only a kernel that names it is given it
    kLayout,   // a model decides it
    kStorage,  // the engine decides it
    kCall      // it may differ from call to call
  };

  const char* name;
  // `lengths` has none, since it is no number.
  std::variant<int32_t mla_geometry::*, float mla_geometry::*, int32_t Problem::*, double Problem::*,
               std::monostate>
      member;
  const char* help;
  Role role = Role::kOption;
  double default_value = 0;
  double least = 0;
  double most = INT32_MAX;
  std::span<const std::string_view> values;  // of an enumeration
  const char* feature_prefix = nullptr;      // Each value is then a feature, by its name after this.
  const char* synonyms = "";
  const char* title = name;        // before an option's value
  const char* opposite = nullptr;  // of a switch that is on by default: its member's name, and its feature
  // Only the fields of database format 1. Any other is left out of keys and checksums at its default, so that
  // adding it changes none.
  bool always_stored = false;
  bool is_switch = false;  // 0 or 1, written false or true

  bool in_geometry() const { return role != Role::kCall; }
  bool is_number() const { return !std::holds_alternative<std::monostate>(member); }
  bool is_real() const;
  const char* member_name() const { return opposite != nullptr ? opposite : name; }
  bool is_count() const { return values.empty() && !is_switch && !is_real(); }

  // An enumeration's value is its number. An option's member is 0 at its default, whatever that is. The forms
  // for a geometry need in_geometry().
  double get(const mla_geometry& geometry) const;
  double get(const Problem& problem) const;
  void set(mla_geometry& geometry, double value) const;
  void set(Problem& problem, double value) const;

  Json to_json(double value) const;
  double from_json(const Json& value) const;
  double parse(const std::string& text) const;  // as people write it, and within its limits
  void check(double value) const;
};

// In the order of JSON's keys.
std::span<const Field> all_fields();
std::span<const Field> geometry_fields();
const Field& field_named(std::string_view name);

// Both tables, for the Python package.
Json spec_json();

}  // namespace mla
