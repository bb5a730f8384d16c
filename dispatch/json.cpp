#include "dispatch/json.hpp"

namespace mla {
namespace {

template <typename Enum, size_t Count>
Enum named(const Names<Enum, Count>& names, const Json& object, const char* key) {
  return names.parse(object.at(key).get<std::string>());
}

int64_t bytes_from_json(const Json& value) {
  if (!value.is_number_integer() || value.get<int64_t>() < 0)
    reject("{} is not a number of bytes", json_text(value).substr(0, 40));
  return value.get<int64_t>();
}

}  // namespace

Json device_json(const DeviceDescription& device) {
  return {{"name", device.name},
          {"backend", kBackends.of(device.info.backend)},
          {"fingerprint", device.fingerprint()},
          {"driver", device.driver},
          {"index", device.info.index},
          {"arch", device.info.arch},
          {"units", device.info.units},
          {"shared_bytes", device.info.shared_bytes},
          {"cache_bytes", device.info.cache_bytes},
          {"memory_bytes", device.memory_bytes}};
}

DeviceDescription device_from_json(const Json& object) {
  DeviceDescription device{.info = {.backend = named(kBackends, object, "backend"),
                                    .index = int_from_json(object.at("index")),
                                    .arch = int_from_json(object.at("arch")),
                                    .units = int_from_json(object.at("units")),
                                    .shared_bytes = bytes_from_json(object.at("shared_bytes")),
                                    .cache_bytes = bytes_from_json(object.at("cache_bytes"))},
                           .name = object.at("name"),
                           .driver = object.at("driver"),
                           .memory_bytes = bytes_from_json(object.at("memory_bytes"))};
  if (device.info.units < 1) reject("a device cannot have {} units", device.info.units);
  return device;
}

Json candidate_json(const Candidate& candidate) {
  return {{"kernel", candidate.kernel}, {"params", candidate.params}};
}

Candidate candidate_from_json(const Json& object) {
  Candidate candidate{object.at("kernel"), {}};
  for (const auto& [name, value] : object.at("params").items()) candidate.params[name] = int_from_json(value);
  return candidate;
}

Json route_json(const Route& route) {
  Json object = geometry_json(route.geometry);
  object.update(Json{{"lengths", kSpreads.of(route.spread)},
                     {"q_len", route.q_len},
                     {"any_length", route.any_length},
                     {"batch_min", route.batch.min},
                     {"batch_max", route.batch.max},
                     {"kv_len_min", route.kv_len.min},
                     {"kv_len_max", route.kv_len.max}});
  object.update(candidate_json(route.candidate));
  Json& measured = object["measured"] = Json::array();
  for (const Point& point : route.measured) measured.push_back(Json::array({point.batch, point.kv_len}));
  if (!route.kernel_hash.empty()) object["kernel_hash"] = route.kernel_hash;
  if (route.native) object["native"] = candidate_json(*route.native);
  return object;
}

Route route_from_json(const Json& object) {
  Route route{.geometry = geometry_from_json(object),
              .spread = named(kSpreads, object, "lengths"),
              .q_len = int_from_json(object.at("q_len")),
              .any_length = object.at("any_length"),
              .batch = {int_from_json(object.at("batch_min")), int_from_json(object.at("batch_max"))},
              .kv_len = {int_from_json(object.at("kv_len_min")), int_from_json(object.at("kv_len_max"))},
              .candidate = candidate_from_json(object),
              .kernel_hash = object.value("kernel_hash", "")};
  if (object.contains("native")) route.native = candidate_from_json(object.at("native"));
  for (const Json& point : object.at("measured")) {
    route.measured.push_back({int_from_json(point.at(0)), int_from_json(point.at(1))});
  }
  return route;
}

}  // namespace mla
