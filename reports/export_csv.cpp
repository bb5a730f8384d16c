#include "dispatch/json.hpp"
#include "reports/exports.hpp"

namespace mla {
namespace {

std::string cell(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? "1" : "0";
  if (value.is_number()) return json_text(value);
  std::string text = plain_text(value);
  const size_t first = text.find_first_not_of(' ');
  if (first != std::string::npos &&
      std::string_view("=+-@\t\r\n").find(text[first]) != std::string_view::npos)
    text.insert(0, 1, '\'');
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

Json row_of(const RoutingTable& table, Route route) {
  const TableOrigin& origin = table.origin();
  route.batch = route.served.batch;
  route.kv_len = route.served.kv_len;
  Json row{{"label", origin.label},
           {"device", origin.device.name},
           {"backend", kBackends.of(origin.device.info.backend)},
           {"fingerprint", origin.device.fingerprint()},
           {"mode", kModes.of(origin.mode)}};
  row.update(geometry_json(route.geometry, Detail::kAll));
  row.update(route_json(route));
  row.erase("measured");
  const std::string hash = table.kernel_hash(route);
  // The prefix keeps a spreadsheet from reading a hash like 12e3 as a number.
  row["kernel_hash"] = hash.empty() ? "" : "hash:" + hash;
  return row;
}

}  // namespace

std::string table_csv(const RoutingTable& table) {
  std::vector<std::string> cells;
  const Json example = row_of(table, {.geometry = default_geometry()});
  for (const auto& [heading, value] : example.items()) cells.push_back(heading);
  std::string text = fmt::format("{}\r\n", fmt::join(cells, ","));
  for (const Route& route : table.routes()) {
    if (route.served.is_empty()) continue;
    cells.clear();
    for (const Json& value : row_of(table, route)) cells.push_back(cell(value));
    text += fmt::format("{}\r\n", fmt::join(cells, ","));
  }
  return text;
}

}  // namespace mla
