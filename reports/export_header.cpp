#include "leaderboard/embedded_files.hpp"
#include "reports/exports.hpp"
#include "spec/fields.hpp"

namespace mla {
namespace {

constexpr std::string_view kHeaderText =
    R"(// A routing table, written by `mla-tune export --format header`.
//
//   constexpr mla_routes::Geometry geometry{{}};  // 16 heads, 576/512, bf16, pages of 64
//   constexpr auto found = mla_routes::lookup(geometry, batch, kv_len, q_len);
//   if (found.route) use(found.route->kernel, found.route->param("splits"));
//
{lookup}
#include <string_view>

namespace mla_routes {{

struct Geometry {{
{members}
  constexpr bool operator==(const Geometry& other) const {{
    return {equality};
  }}
}};

struct Param {{
  std::string_view name;
  int value;
}};

struct Route : Cell {{
  int geometry;  // in kGeometries
  std::string_view kernel;
  std::string_view kernel_hash;
  const Param* params;
  int param_count;

  constexpr int param(std::string_view name, int otherwise = -1) const {{
    for (int i = 0; i < param_count; ++i) {{
      if (params[i].name == name) return params[i].value;
    }}
    return otherwise;
  }}
}};

using Found = Answer<Route>;

inline constexpr std::string_view kLabel = {label};
inline constexpr std::string_view kDevice = {device};
inline constexpr std::string_view kFingerprint = {fingerprint};
inline constexpr std::string_view kMode = {mode};
inline constexpr int kGeometryCount = {geometries};
inline constexpr int kRouteCount = {routes};
{arrays}
// `kv_len` is the longest sequence's, or kAnyLength. `total_kv_len`, where known, tells a ragged batch.
constexpr Found lookup(const Geometry& geometry, int batch, int kv_len, int q_len = 1,
                       std::int64_t total_kv_len = kAnyLength) {{
  for (int place = 0; place < kGeometryCount; ++place) {{
    if (kGeometries[place] == geometry)
      return find(kRoutes, kGrids, kLists + place * kListsEach, batch, kv_len, q_len, total_kv_len);
  }}
  return {{nullptr, Match::kFallback}};
}}

}}  // namespace mla_routes
)";

// Octal escapes end after three digits, so no text can run on into code.
std::string literal(const std::string& text) {
  std::string escaped = "\"";
  for (const unsigned char letter : text) {
    const bool plain = letter >= ' ' && letter < 0x7F && letter != '"' && letter != '\\' && letter != '?';
    escaped += plain ? std::string(1, static_cast<char>(letter)) : fmt::format("\\{:03o}", letter);
  }
  return escaped + '"';
}

// A last, empty element keeps an array legal where the table has nothing for it.
std::string array(const char* type, const char* name, const std::string& elements) {
  return fmt::format("\ninline constexpr {} {}[] = {{\n{}    {{}}}};\n", type, name, elements);
}

std::string field_literal(const Field& field, double value) {
  if (!field.values.empty()) return literal(field.to_json(value));
  return field.is_real() ? fmt::format("{:.9e}F", value) : json_text(field.to_json(value));
}

std::string spans_array(const char* name, const std::vector<mla_routes::Span>& spans) {
  std::string lines;
  for (const auto [first, count] : spans) lines += fmt::format("    {{{}, {}}},\n", first, count);
  return array("Span", name, lines);
}

std::string arrays_of(const RoutingTable& table) {
  const RouteIndex& index = table.index();
  std::string geometries;
  for (const mla_geometry& geometry : index.geometries) {
    std::vector<std::string> values;
    for (const Field& field : geometry_fields()) values.push_back(field_literal(field, field.get(geometry)));
    geometries += fmt::format("    {{{}}},\n", fmt::join(values, ", "));
  }
  std::string params;
  std::string points;
  std::string routes;
  for (size_t param_count = 0; const RouteIndex::Entry& entry : index.entries) {
    const Route& route = *entry.route;
    routes += fmt::format(
        "    {{{{{}, {}, {}, {}, {}, {}, {}, {}, {}, kPoints + {}, {}}}, {}, {}, {}, kParams + {}, {}}},\n",
        entry.ragged, entry.q_len, entry.any_length, entry.batch_min, entry.batch_max, entry.kv_len_min,
        entry.kv_len_max, entry.band_min, entry.band_max, entry.measured - index.points.data(),
        entry.measured_count, table.place_of(route.geometry).value(), literal(route.candidate.kernel),
        literal(table.kernel_hash(route)), param_count, route.candidate.params.size());
    params += "   ";
    points += "   ";
    for (const auto& [name, value] : route.candidate.params)
      params += fmt::format(" {{{}, {}}},", literal(name), value);
    for (const Point& point : route.measured)
      points += fmt::format(" {{{}, {}}},", point.batch, point.kv_len);
    params += '\n';
    points += '\n';
    param_count += route.candidate.params.size();
  }
  return array("Geometry", "kGeometries", geometries) + array("Param", "kParams", params) +
         array("Point", "kPoints", points) + array("Route", "kRoutes", routes) +
         spans_array("kGrids", index.grids) + spans_array("kLists", index.lists);
}

}  // namespace

std::string table_header(const RoutingTable& table) {
  std::string members;
  std::vector<std::string> comparisons;
  for (const Field& field : geometry_fields()) {
    members += fmt::format("  {} {} = {};\n",
                           !field.values.empty() ? "std::string_view"
                           : field.is_real()     ? "float"
                                                 : "int",
                           field.name, field_literal(field, field.default_value));
    // Some projects forbid == on floats.
    comparisons.push_back(field.is_real()
                              ? fmt::format("!({0} < other.{0}) && !({0} > other.{0})", field.name)
                              : fmt::format("{0} == other.{0}", field.name));
  }
  const TableOrigin& origin = table.origin();
  return fmt::format(
      fmt::runtime(kHeaderText), fmt::arg("lookup", embedded_files().at("spec/lookup.hpp")),
      fmt::arg("members", members),
      fmt::arg("equality", fmt::format("{}", fmt::join(comparisons, " &&\n           "))),
      fmt::arg("label", literal(origin.label)), fmt::arg("device", literal(origin.device.name)),
      fmt::arg("fingerprint", literal(origin.device.fingerprint())),
      fmt::arg("mode", literal(kModes.of(origin.mode))), fmt::arg("geometries", table.geometries().size()),
      fmt::arg("routes", table.index().entries.size()), fmt::arg("arrays", arrays_of(table)));
}

}  // namespace mla
