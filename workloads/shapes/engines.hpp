#pragma once

#include "workloads/shapes/engine_backends.hpp"

namespace mla {

// What the user has chosen, and the engine's defaults therefore leave alone.
struct UserChoices {
  bool page_size;
  bool batches;
  bool kv_format = false;
  bool lengths = false;  // The suite's shapes are not just a model's grid.
};

// The suite's layers as the engine runs them: on its default page size, and in graphs of each of its batch
// sizes. Listed lengths become loads of those graphs, and the other shapes are dropped.
Suite as_engine_runs(Suite suite, Engine engine, UserChoices chosen);

}  // namespace mla
