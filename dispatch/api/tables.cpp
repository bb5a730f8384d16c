#include "dispatch/api/tables.hpp"

#include "dispatch/api/boundary.hpp"
#include "dispatch/api/checks.hpp"
#include "dispatch/table_file.hpp"

using namespace mla;
using namespace mla::api;

namespace {

mla_table* own(RoutingTable table) {
  return new mla_table{std::make_shared<const RoutingTable>(std::move(table))};
}

mla_route find_route(const RoutingTable& table, const mla_geometry& geometry, const mla_step& step) {
  check_spare("geometry", geometry);
  if (step.batch == 0) return no_route(kEmptyBatch);
  const std::optional<size_t> place = table.place_of(in_usual_form(geometry));
  if (!place) return no_route("the table has no routes for this geometry");
  const Found found = table.find(*place, step);
  if (found.route == nullptr) return no_route(miss_reason(step));
  return route_to(found.route->candidate, found.match, match_reason(found.match));
}

}  // namespace

mla_status mla_table_load(const char* path, mla_table** table) {
  return guarded([&] {
    mla_table*& result = required(table, "table");
    result = own(read_table(&required(path, "path")));
  });
}

mla_status mla_table_parse(const char* text, size_t bytes, mla_table** table) {
  return guarded([&] {
    mla_table*& result = required(table, "table");
    result = own(parse_table({&required(text, "text"), bytes}, "the table"));
  });
}

void mla_table_destroy(mla_table* table) { delete table; }

mla_status mla_table_find(const mla_table* table, const mla_geometry* geometry, const mla_step* step,
                          mla_route* route) {
  return guarded([&] {
    mla_step unbounded = required(step, "step");
    unbounded.kv_capacity = MLA_MAX_KV_LEN;
    required(route, "route") =
        find_route(*required(table, "table").routes, required(geometry, "geometry"), checked_step(unbounded));
  });
}

mla_status mla_route_param(const mla_route* route, int32_t index, const char** name, int32_t* value) {
  return guarded([&] {
    const int32_t count = required(route, "route").param_count;
    if (index < 0 || index >= count) reject("there is no parameter {}; the route has {}", index, count);
    required(name, "name");
    required(value, "value");
    const auto& param = *std::next(static_cast<const ParamValues*>(route->params)->begin(), index);
    *name = param.first.c_str();
    *value = param.second;
  });
}
