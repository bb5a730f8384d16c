#pragma once

#include "workloads/shapes/suite.hpp"

namespace mla {

enum class Engine : uint8_t { kVllm, kSglang };
inline constexpr Names<Engine, 2> kEngines{"engine", {"vllm", "sglang"}};

// What the user has chosen, and the engine's defaults therefore leave alone.
struct UserChoices {
  bool page_size;
  bool batches;
};

// The suite's layers as the engine runs them: on its default page size, and in graphs of each of its batch
// sizes. Listed lengths become loads of those graphs, and the other shapes are dropped.
Suite as_engine_runs(Suite suite, Engine engine, UserChoices chosen);

}  // namespace mla
