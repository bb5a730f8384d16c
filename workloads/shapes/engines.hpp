#pragma once

#include "workloads/shapes/suite.hpp"

namespace mla {

enum class Engine : uint8_t { kVllm, kSglang };
inline constexpr Names<Engine, 2> kEngines{"engine", {"vllm", "sglang"}};

// The suite's layers as the engine runs them: on its default page size unless `keeps_page_size`, and in
// graphs of each of its batch sizes. Listed lengths become loads of those graphs, and the other shapes are
// dropped.
Suite as_engine_runs(Suite suite, Engine engine, bool keeps_page_size);

}  // namespace mla
