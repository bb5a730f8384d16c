#include "reports/export_submission.hpp"

#include <set>

#include "dispatch/json.hpp"
#include "dispatch/table_file.hpp"
#include "leaderboard/embedded_files.hpp"
#include "leaderboard/shapes.hpp"

namespace mla {
namespace {

// The routes' precisions and page sizes that suit a contest entry: exact first, then the larger pages.
Json layouts_of(const RoutingTable& table, int32_t kv_format) {
  std::set<std::pair<int32_t, int32_t>> found;
  for (const mla_geometry& geometry : table.geometries()) {
    if (geometry.kv_format == kv_format && suits_contest(geometry))
      found.emplace(geometry.precision, -geometry.page_size);
  }
  Json layouts = Json::array();
  for (const auto& [precision, negated_size] : found)
    layouts.push_back({kPrecisions.of(precision), -negated_size});
  return layouts;
}

}  // namespace

std::string table_submission(const RoutingTable& table, const std::string& kv_format) {
  for (const int32_t format : {MLA_KV_FP8, MLA_KV_BF16, MLA_KV_MXFP4}) {
    const Json layouts = layouts_of(table, format);
    if (layouts.empty() || (!kv_format.empty() && kKvFormats.parse(kv_format) != format)) continue;
    std::string text(embedded_files().at("python/entries/tuned_entry.py"));
    // A JSON string is a Python string too, so a label stays text. The table is last, as it may hold
    // anything.
    for (const auto& [name, value] :
         {std::pair("KV_FORMAT", Json(kKvFormats.of(format))), std::pair("LAYOUTS", layouts),
          std::pair("TABLE", Json(table_text(table)))}) {
      const size_t start = text.find(" = ", text.find(fmt::format("\n{}", name))) + 3;
      text.replace(start, text.find('\n', start) - start, json_text(value));
    }
    return text;
  }
  reject(
      "the table has no routes that a contest entry can use; tune MLA without a window or a soft cap on {}",
      kv_format.empty() ? "bf16, fp8 or mxfp4" : kv_format + ", which must be bf16, fp8 or mxfp4");
}

}  // namespace mla
