#pragma once

#include <memory>

#include "dispatch/table.hpp"

namespace mla::cli {

// The database's routes for the device at hand. Null where it has none, or is the default one and absent.
// A label that was given must have routes.
std::shared_ptr<const RoutingTable> local_table(const std::string& database, const std::string& label,
                                                const DeviceDescription& device);

}  // namespace mla::cli
