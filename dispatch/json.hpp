// The JSON forms of the types that tables, the store, workers and `--json` have in common. They are stored,
// so a key never changes its meaning.
#pragma once

#include "dispatch/table.hpp"

namespace mla {

Json device_json(const DeviceDescription& device);
DeviceDescription device_from_json(const Json& object);

Json candidate_json(const Candidate& candidate);
Candidate candidate_from_json(const Json& object);

// One flat object, keyed as the `routes` view is.
Json route_json(const Route& route);
Route route_from_json(const Json& object);

}  // namespace mla
