#include "dispatch/table_file.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "base/json_bounds.hpp"
#include "dispatch/json.hpp"

namespace mla {
namespace {

constexpr const char* kFormatName = "mla-tune routing table";
constexpr size_t kLimitBytes = size_t{64} << 20;
constexpr size_t kMostValues = 4000000;  // some 100,000 routes

Json heading(const RoutingTable& table) {
  const TableOrigin& origin = table.origin();
  int version = 1;
  for (const Route& route : table.routes())
    version = std::max(version, route.native ? 3 : route.kernel_hash.empty() ? 1 : 2);
  return {{"format", kFormatName},          {"version", version},
          {"label", origin.label},          {"device", device_json(origin.device)},
          {"mode", kModes.of(origin.mode)}, {"kernels", origin.kernel_hashes}};
}

void check_size(std::string_view text) {
  if (text.size() > kLimitBytes) reject("larger than the limit of {} MiB for a table", kLimitBytes >> 20);
  check_bounds(text, kMostValues);
}

// Over what the table means, so that indenting it or reordering its keys is no edit.
std::string checksum(const RoutingTable& table) {
  std::string content = json_text(heading(table));
  for (const Route& route : table.routes()) content += json_text(route_json(route));
  return content_hash(content);
}

void check_format(const Json& document) {
  if (!document.is_object() || document.value("format", Json()) != kFormatName) {
    reject("not a routing table; make one with `mla-tune export --format json`");
  }
  const int version = int_from_json(document.at("version"));
  if (version > kTableFormatVersion) {
    reject("format version {} is newer than this release's {}; upgrade mla-tune", version,
           kTableFormatVersion);
  }
  if (version < 1) reject("there is no format version {}", version);
}

RoutingTable table_from_json(const Json& document) {
  check_format(document);
  std::vector<Route> routes;
  for (const Json& route : document.at("routes")) {
    try {
      routes.push_back(route_from_json(route));
    } catch (const Json::exception& error) {
      reject("route {}: a field is missing or has the wrong type ({})", routes.size() + 1, error.what());
    } catch (const Error& error) {
      reject("route {}: {}", routes.size() + 1, error.what());
    }
  }
  RoutingTable table({.label = document.at("label"),
                      .device = device_from_json(document.at("device")),
                      .mode = kModes.parse(document.at("mode").get<std::string>()),
                      .kernel_hashes = document.at("kernels")},
                     std::move(routes));
  if (document.at("checksum") != checksum(table) ||
      document.at("device").at("fingerprint") != table.origin().device.fingerprint()) {
    reject("the checksum does not match, so the table was edited or damaged; export it again");
  }
  return table;
}

}  // namespace

std::string table_text(const RoutingTable& table) {
  Json top = heading(table);
  top["checksum"] = checksum(table);
  std::string text = "{\n";
  for (const auto& [key, value] : top.items()) text += fmt::format("  \"{}\": {},\n", key, json_text(value));
  text += "  \"routes\": [";
  for (const Route& route : table.routes()) {
    text += (&route == table.routes().data() ? "\n    " : ",\n    ") + json_text(route_json(route));
  }
  text += "\n  ]\n}\n";
  try {
    check_size(text);
  } catch (const Error& error) {
    reject("libmla could not load these {} routes ({}); tune fewer shapes under each --label",
           table.routes().size(), error.what());
  }
  return text;
}

RoutingTable parse_table(std::string_view text, const std::string& source) {
  try {
    check_size(text);
    return table_from_json(Json::parse(text));
  } catch (const Json::parse_error& error) {
    reject("{}: cut short or not JSON; export the table again ({})", source, error.what());
  } catch (const Json::exception& error) {
    reject("{}: a field is missing or has the wrong type; export the table again ({})", source, error.what());
  } catch (const Error& error) {
    reject("{}: {}", source, error.what());
  }
}

RoutingTable read_table(const std::filesystem::path& path) {
  return parse_table(read_text_file(path, kLimitBytes), path.string());
}

}  // namespace mla
