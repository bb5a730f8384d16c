#include <algorithm>

#include "reports/exports.hpp"

namespace mla {
namespace {

constexpr std::string_view kTypes =
    R"(// A routing table, written by `mla-tune export --format header`. It needs C++17 and nothing else.
//
//   constexpr mla_routes::Geometry geometry{};  // 16 heads, 576/512, bf16, pages of 64
//   constexpr auto found = mla_routes::lookup(geometry, batch, kv_len, q_len);
//   if (found.route) use(found.route->kernel, found.route->param("splits"));
#pragma once

#include <cstdint>
#include <string_view>

namespace mla_routes {

struct Geometry {
  std::string_view op = "mla";
  int heads = 16;
  int kv_heads = 1;
  int qk_dim = 576;
  int v_dim = 512;
  std::string_view q_dtype = "bf16";
  std::string_view kv_format = "bf16";
  int page_size = 64;
  int window = 0;
  float soft_cap = 0;
  std::string_view precision = "exact";

  constexpr bool operator==(const Geometry& other) const {
    return heads == other.heads && kv_heads == other.kv_heads && qk_dim == other.qk_dim && v_dim == other.v_dim &&
           page_size == other.page_size && window == other.window && !(soft_cap < other.soft_cap) &&
           !(soft_cap > other.soft_cap) && kv_format == other.kv_format && q_dtype == other.q_dtype &&
           op == other.op && precision == other.precision;
  }
};

struct Param {
  std::string_view name;
  int value;
};

struct Point {
  int batch;
  int kv_len;
};

struct Route {
  int geometry;  // in kGeometries
  bool ragged;
  int q_len;
  bool any_length;
  int batch_min, batch_max, kv_len_min, kv_len_max;
  std::string_view kernel;
  std::string_view kernel_hash;
  const Param* params;
  int param_count;
  const Point* measured;
  int measured_count;

  constexpr int param(std::string_view name, int otherwise = -1) const {
    for (int i = 0; i < param_count; ++i) {
      if (params[i].name == name) return params[i].value;
    }
    return otherwise;
  }
};

enum class Match { kMeasured, kNearest, kFallback };

struct Found {
  const Route* route;  // null with kFallback: use a kernel that suits every shape
  Match match;
};

inline constexpr int kAnyLength = 0;
)";

constexpr std::string_view kLookup = R"(
// `kv_len` is the longest sequence's, or kAnyLength. `total_kv_len`, where known, tells a ragged batch.
constexpr Found lookup(const Geometry& geometry, int batch, int kv_len, int q_len = 1,
                       std::int64_t total_kv_len = kAnyLength) {
  int wanted = 0;
  while (wanted < kGeometryCount && !(kGeometries[wanted] == geometry)) ++wanted;
  const bool any_length = kv_len == kAnyLength;
  const bool spread_matters = !any_length && total_kv_len != kAnyLength && batch > 1;
  const bool ragged = spread_matters && 100 * total_kv_len < std::int64_t{kRaggedPercent} * batch * kv_len;
  const bool too_uneven = spread_matters && kReach * total_kv_len < std::int64_t{batch} * kv_len;

  // The nearest q_len on a log scale; then the same spread of lengths; then the larger q_len.
  int best = -1;
  int best_rank = 0;
  for (int i = 0; i < kRouteCount && q_len >= 1 && q_len <= kMaxQLen; ++i) {
    const Route& route = kRoutes[i];
    if (route.geometry != wanted || route.any_length != any_length || batch < route.batch_min ||
        batch > route.batch_max || (!any_length && (kv_len < route.kv_len_min || kv_len > route.kv_len_max)) ||
        (too_uneven && !route.ragged)) {
      continue;
    }
    const int distance = route.q_len > q_len ? 840 * route.q_len / q_len : 840 * q_len / route.q_len;
    const int rank = 32 * distance + (route.ragged == (ragged || any_length) ? 0 : 16) - route.q_len;
    if (distance <= 840 * kReach && (best < 0 || rank < best_rank)) {
      best = i;
      best_rank = rank;
    }
  }
  if (best < 0) return {nullptr, Match::kFallback};

  const Route& route = kRoutes[best];
  bool measured = false;
  for (int i = 0; i < route.measured_count; ++i) {
    measured = measured || (route.measured[i].batch == batch && route.measured[i].kv_len == kv_len);
  }
  measured = measured && route.q_len == q_len && (!spread_matters || route.ragged == ragged);
  return {&route, measured ? Match::kMeasured : Match::kNearest};
}

}  // namespace mla_routes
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

}  // namespace

std::string table_header(const RoutingTable& table) {
  const TableOrigin& origin = table.origin();
  const std::vector<mla_geometry> geometries = table.geometries();
  const size_t unserved = std::ranges::count_if(table.routes(), &Region::is_empty, &Route::served);
  std::string text(kTypes);
  for (const auto& [name, value] : {std::pair("kMaxQLen", MLA_MAX_Q_LEN),
                                    {"kReach", kReach},
                                    {"kRaggedPercent", kRaggedPercent},
                                    {"kGeometryCount", static_cast<int>(geometries.size())},
                                    {"kRouteCount", static_cast<int>(table.routes().size() - unserved)}}) {
    text += fmt::format("inline constexpr int {} = {};\n", name, value);
  }
  for (const auto& [name, value] : {std::pair("kLabel", origin.label),
                                    {"kDevice", origin.device.name},
                                    {"kFingerprint", origin.device.fingerprint()},
                                    {"kMode", kModes.of(origin.mode)}}) {
    text += fmt::format("inline constexpr std::string_view {} = {};\n", name, literal(value));
  }

  std::string geometry_lines;
  for (const mla_geometry& g : geometries) {
    geometry_lines += fmt::format(
        "    {{\"{}\", {}, {}, {}, {}, \"{}\", \"{}\", {}, {}, {:.9e}F, \"{}\"}},\n", kOps.of(g.op), g.heads,
        g.kv_heads, g.qk_dim, g.v_dim, kDtypes.of(g.q_dtype), kKvFormats.of(g.kv_format), g.page_size,
        g.window, g.soft_cap, kPrecisions.of(g.precision));
  }
  std::string params;
  std::string points;
  std::string routes;
  size_t param_count = 0;
  size_t point_count = 0;
  for (const Route& route : table.routes()) {
    if (route.served.is_empty()) continue;
    const auto& [batch, kv_len] = route.served;
    routes += fmt::format(
        "    {{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, kParams + {}, {}, kPoints + {}, {}}},\n",
        std::ranges::find(geometries, route.geometry) - geometries.begin(), route.spread == Spread::kRagged,
        route.q_len, route.any_length, batch.min, batch.max, kv_len.min, kv_len.max,
        literal(route.candidate.kernel), literal(table.kernel_hash(route)), param_count,
        route.candidate.params.size(), point_count, route.measured.size());
    params += "   ";
    points += "   ";
    for (const auto& [name, value] : route.candidate.params)
      params += fmt::format(" {{{}, {}}},", literal(name), value);
    for (const Point& point : route.measured)
      points += fmt::format(" {{{}, {}}},", point.batch, point.kv_len);
    params += '\n';
    points += '\n';
    param_count += route.candidate.params.size();
    point_count += route.measured.size();
  }
  return text + array("Geometry", "kGeometries", geometry_lines) + array("Param", "kParams", params) +
         array("Point", "kPoints", points) + array("Route", "kRoutes", routes) + std::string(kLookup);
}

}  // namespace mla
