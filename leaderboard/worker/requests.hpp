#pragma once

#include "harness/worker/server.hpp"

namespace mla {

// What a worker does for an entry: compile it, load it with a problem, and run samples of it.
const RequestHandlers& entry_requests();

}  // namespace mla
