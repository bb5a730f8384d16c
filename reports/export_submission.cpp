#include <set>

#include "dispatch/table_file.hpp"
#include "leaderboard/embedded_files.hpp"
#include "leaderboard/shapes.hpp"
#include "reports/exports.hpp"
#include "tuning/candidate_record.hpp"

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

// A Python literal that reads as the text does.
std::string long_string(std::string_view text) {
  std::string literal = "'''\\\n";
  for (size_t index = 0; index < text.size(); ++index) {
    const char letter = text[index];
    const bool may_close = letter == '\'' && (index + 1 == text.size() || text[index + 1] == '\'');
    if (letter == '\\' || may_close) literal += '\\';
    literal += letter == '\r' ? std::string("\\r") : std::string(1, letter);
  }
  return literal + "'''";
}

class SubmissionWriter {
 public:
  SubmissionWriter(const RoutingTable& table, const Sources& sources, const std::string& kv_format)
      : table_(table), sources_(sources) {
    for (const int32_t format : {MLA_KV_FP8, MLA_KV_BF16, MLA_KV_MXFP4}) {
      if (!layouts_of(table, format).empty() && (kv_format.empty() || kKvFormats.parse(kv_format) == format))
        formats_.push_back(format);
    }
    if (!formats_.empty()) return;
    reject(
        "the table has no routes that a contest entry can use; tune MLA without a window or a soft cap on {}",
        kv_format.empty() ? "bf16, fp8 or mxfp4" : kv_format + ", which must be bf16, fp8 or mxfp4");
  }

  std::string text(const std::vector<History>& histories) {
    for (const History& history : histories) add_times(history);
    // Without an author's paths there is nothing to mix, and the entry keeps to one format.
    if (!has_paths_) shapes_ = {{Json{0, 0, 0, 0, 0, 1, 1}, {{0, kKvFormats.of(formats_.front())}}}};
    std::string routes = "[\n";
    for (const auto& [shape, by_time] : shapes_)
      routes += fmt::format("    [{}, {}],\n", json_text(shape), json_text(routes_from(by_time)));
    const bool needs_package = !layouts_.empty();
    const Json plugins = needs_package ? paged_plugins() : Json::array();
    std::string files = "{\n";
    for (const auto& [name, content] : files_)
      files += fmt::format("    {}: {},\n", json_text(name), long_string(content));

    // A JSON string is a Python string too. The last is filled first, since a value may hold anything.
    std::string text(embedded_files().at("python/entries/routed_entry.py"));
    for (const auto& [name, value] : {std::pair<const char*, std::string>("SOURCES", files + "}"),
                                      {"TABLE", json_text(needs_package ? table_text(table_) : "")},
                                      {"PLUGINS", json_text(plugins)},
                                      {"LAYOUTS", json_text(layouts_)},
                                      {"ROUTES", routes + "]"}}) {
      const size_t start = text.find(" = ", text.find(fmt::format("\n{}", name))) + 3;
      text.replace(start, text.find('\n', start) - start, value);
    }
    return text;
  }

 private:
  using ByTime = std::multimap<double, Json>;  // a format for the package, or [hash, kernel, parameters]

  bool is_path(const CandidateRecord& record) const {
    const auto source = sources_.find(record.build());
    return source != sources_.end() &&
           std::ranges::count(source->second.at("paged"), Json(record.candidate.kernel)) == 0;
  }

  // What the package would run: the route, or in place of a path the route's best built-in kernel.
  const CandidateRecord* package_record(const Problem& problem,
                                        const std::vector<CandidateRecord>& records) const {
    const Route* route = table_.find(problem.geometry, problem.step()).route;
    const CandidateRecord* routed = route == nullptr ? nullptr : find_finalist(records, route->candidate);
    if (routed == nullptr || !is_path(*routed)) return routed;
    return route->native ? find_finalist(records, *route->native) : nullptr;
  }

  void add_times(const History& history) {
    const Problem& problem = history.problem;
    const mla_geometry& geometry = problem.geometry;
    if (!history.is_shape() || !suits_contest(geometry) ||
        std::ranges::count(formats_, geometry.kv_format) == 0)
      return;
    const bool ragged = problem.total_kv_len() != int64_t{problem.batch} * problem.kv_len;
    const Json shape{geometry.heads, geometry.qk_dim, geometry.v_dim, problem.q_len,
                     ragged ? 1 : 0, problem.batch,   problem.kv_len};
    const std::vector<CandidateRecord> records = records_of(history);
    if (const CandidateRecord* record = package_record(problem, records))
      shapes_[shape].emplace(record->time_us(), kKvFormats.of(geometry.kv_format));
    for (const CandidateRecord& record : records) {
      if (!record.is_finalist() || !is_path(record)) continue;
      const auto& [kernel, params] = record.candidate;
      shapes_[shape].emplace(record.time_us(), Json::array({record.build(), kernel, params}));
      has_paths_ = true;
    }
  }

  // Each path's best, fastest first. The package is named only where it wins, so that others do without it.
  Json routes_from(const ByTime& by_time) {
    Json routes = Json::array();
    std::set<std::string> paths;
    for (const auto& [time_us, route] : by_time) {
      if (route.is_array() && paths.insert(route.at(1).get<std::string>()).second)
        routes.push_back(Json::array({embed(route.at(0)), route.at(1), route.at(2)}));
      if (route.is_array() || !routes.empty()) continue;
      const std::string format = route;
      layouts_[format] = layouts_of(table_, kKvFormats.parse(format));
      return Json::array({route});
    }
    return routes;
  }

  Json paged_plugins() {
    std::set<std::string> files;
    for (const Route& route : table_.routes()) {
      const auto source = sources_.find(table_.kernel_hash(route));
      if (source != sources_.end() &&
          std::ranges::count(source->second.at("paged"), Json(route.candidate.kernel)) > 0)
        files.insert(embed(source->first));
    }
    return files;
  }

  // Returns the name of the build's own file.
  std::string embed(const std::string& hash) {
    const Json& files = sources_.at(hash).at("files");
    const std::string folder = hash.substr(0, 8) + '/';
    for (const auto& [name, content] : files.items()) files_[folder + name] = content;
    return folder + files.begin().key();
  }

  const RoutingTable& table_;
  const Sources& sources_;
  std::vector<int32_t> formats_;
  std::map<Json, ByTime> shapes_;
  bool has_paths_ = false;
  Json layouts_ = Json::object();
  std::map<std::string, std::string> files_;
};

}  // namespace

std::string table_submission(const RoutingTable& table, const std::vector<History>& histories,
                             const Sources& sources, const std::string& kv_format) {
  return SubmissionWriter(table, sources, kv_format).text(histories);
}

}  // namespace mla
