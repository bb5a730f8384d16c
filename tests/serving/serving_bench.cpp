// The scheduler's rate against the depth of its queue, and the cost of loading a long trace.
#include <benchmark/benchmark.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/random.hpp"
#include "serving/scheduler/scheduler.hpp"
#include "workloads/traces/step_lengths.hpp"

namespace mla::serving {
namespace {

// Each iteration submits and admits a batch, with the queue kept at its depth. Prompts share a first block,
// and belong to as many conversations as there are waiting requests.
void schedule(benchmark::State& state, const SchedulerOptions& options) {
  constexpr int kBatch = 32;
  constexpr size_t kBlocks = 8;
  const auto depth = static_cast<int32_t>(state.range(0));
  Random random(1);
  std::array<uint64_t, kBlocks> blocks{1};
  Scheduler scheduler(options);
  uint32_t id = 0;
  const auto submit = [&](int count) {
    for (; count > 0; --count, ++id) {
      const int32_t conversation = random.below(depth);
      for (size_t index = 1; index < kBlocks; ++index) blocks.at(index) = mix(conversation, index);
      scheduler.submit({id, 1e-3 * id, static_cast<uint8_t>(random.below(kPriorities)),
                        4096 + conversation % 8192, blocks});
    }
  };
  submit(depth);
  int64_t admitted = 0;
  while (state.KeepRunning()) {
    submit(kBatch);
    scheduler.admit(1e-3 * id, kBatch, [&](uint32_t /*id*/) { return ++admitted > 0; });
    benchmark::DoNotOptimize(scheduler.prefetch_hints(1e-3 * id));
  }
  state.SetItemsProcessed(admitted);
}

// Ten million slightly unsorted requests in a temporary file.
class LongTrace {
 public:
  static constexpr int kRows = 10'000'000;

  explicit LongTrace(bool as_json) {
    std::ofstream file(path);
    if (!as_json) file << "TIMESTAMP,ContextTokens,GeneratedTokens\n";
    Random random(1);
    for (int row = 0; row < kRows; ++row) {
      const int ms = 8 * row + random.below(100);
      const int prompt = 1 + random.below(8000);
      const int output = 1 + random.below(500);
      file << (as_json ? fmt::format("{{\"timestamp\": {}, \"input_length\": {}, \"output_length\": {}}}\n",
                                     ms, prompt, output)
                       : fmt::format("2023-11-16 {:02}:{:02}:{:02}.{:03}0000,{},{}\n", ms / 3600000,
                                     ms / 60000 % 60, ms / 1000 % 60, ms % 1000, prompt, output));
    }
  }
  LongTrace(const LongTrace&) = delete;
  LongTrace& operator=(const LongTrace&) = delete;
  ~LongTrace() {
    std::error_code ignored;
    std::filesystem::remove(path, ignored);
  }

  std::filesystem::path path = std::filesystem::temp_directory_path() / fmt::format("mla-trace-{}", getpid());
};

void load(benchmark::State& state, bool as_json, bool lengths_only) {
  const LongTrace trace(as_json);
  while (state.KeepRunning()) {
    std::ifstream file = open_trace(trace.path);
    if (lengths_only) {
      benchmark::DoNotOptimize(StepLengths(file, "trace", {}).draw(64, 1));
    } else if (read_trace(file, "trace").requests.size() != LongTrace::kRows) {
      state.SkipWithError("rows were lost");
    }
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  state.counters["process_peak_mib"] = static_cast<double>(usage.ru_maxrss) / 1024;
  state.SetItemsProcessed(state.iterations() * LongTrace::kRows);
}

BENCHMARK_CAPTURE(schedule, fifo, SchedulerOptions::fifo())->RangeMultiplier(10)->Range(1000, 100000);
BENCHMARK_CAPTURE(schedule, kv_aware, SchedulerOptions::kv_aware())->RangeMultiplier(10)->Range(1000, 100000);
BENCHMARK_CAPTURE(load, csv_lengths, false, true)->Iterations(1)->Unit(benchmark::kSecond);
BENCHMARK_CAPTURE(load, csv, false, false)->Iterations(1)->Unit(benchmark::kSecond);
BENCHMARK_CAPTURE(load, json_lines, true, false)->Iterations(1)->Unit(benchmark::kSecond);

}  // namespace
}  // namespace mla::serving

BENCHMARK_MAIN();
