// mla-bench: a table's routes as Google Benchmark benchmarks, with manual time from the harness's timer.
#include <benchmark/benchmark.h>

#include <deque>

#include "base/text_table.hpp"
#include "cli/support.hpp"
#include "dispatch/router.hpp"
#include "harness/worker/interrupt.hpp"
#include "spec/problem_names.hpp"
#include "tuning/candidates.hpp"
#include "tuning/tune.hpp"

namespace mla::cli {
namespace {

struct BenchArguments : DeviceArguments {
  std::string shapes = "shapes/ci.yaml";
  std::string table;
  std::string mode = "graph";

  void declare(Options& options) {
    options.add("--shapes", shapes, "A shape file, or the name of a shipped one").showing_default();
    options.add("--table", table, "Time this table's routes; by default what libmla would run");
    add_mode(options, mode);
    add_device_options(options, *this);
  }
};

// One problem. An iteration is a call of the kernel, and a sample stands for as many as it timed.
class Routed {
 public:
  Routed(WorkerPool& pool, const RoutingTable* table, const Problem& problem, const BenchOptions& options)
      : problem_(problem), list_(routed_candidates(pool, table, problem)), bench_(pool, problem, options) {
    const mla_device_info& device = pool.device().info;
    if (device.backend != MLA_BACKEND_CPU && options.mode == Mode::kGraph)
      calls_per_sample_ =
          std::max(copies_needed(problem.cache_bytes(), device, options.mode), kLeastGraphCalls);
  }

  bool failed() const { return failed_; }

  void run(benchmark::State& state) {
    Trial trial;
    while (state.KeepRunningBatch(calls_per_sample_)) {
      if (trial.samples_us.empty()) trial = measure();
      if (trial.status != Status::kOk) {
        failed_ = trial.status != Status::kOutOfMemory;
        state.SkipWithError(
            printable(fmt::format("{}: {}", kStatuses.of(trial.status), trial.message)).c_str());
        return;
      }
      state.SetIterationTime(trial.samples_us.back() * calls_per_sample_ / 1e6);
      trial.samples_us.pop_back();
    }
    state.SetLabel(trial.candidate.text());
    state.SetBytesProcessed(state.iterations() * problem_.bytes());
    state.counters["floor_us"] = trial.floor_us.value_or(0);
  }

 private:
  Trial measure() {
    constexpr Sampling kSampling{.least = 1, .most = 25, .budget_us = 20e3};
    if (list_.candidates.empty()) return {.status = Status::kUnsupported, .message = "no kernel computes it"};
    try {
      return bench_.measure(list_.candidates.front(),
                            {.validate = !std::exchange(validated_, true), .sampling = kSampling});
    } catch (const Error& error) {
      if (error.status() != MLA_ERROR_OUT_OF_MEMORY) throw;
      return {.status = Status::kOutOfMemory, .message = error.what()};
    }
  }

  Problem problem_;
  CandidateList list_;
  WorkerBench bench_;
  int calls_per_sample_ = 1;
  bool validated_ = false;
  bool failed_ = false;
};

ExitCode run(const BenchArguments& arguments, const Invocation& /*invocation*/) {
  const Suite suite = read_suite(locate_shapes(arguments.shapes));
  auto table = given_table(arguments.table);
  catch_interrupts();
  WorkerPool pool(pool_options(arguments));
  if (table) check_table_covers(arguments.table, *table, pool, problems_of(suite.tasks));
  if (!table) table = shipped_table_for(pool.device());

  const BenchOptions options = bench_options(arguments.mode);
  std::deque<Routed> all;
  for (const Task& task : suite.tasks) {
    Routed* routed = &all.emplace_back(pool, table.get(), task.problem, options);
    benchmark::RegisterBenchmark(problem_path(task.problem).c_str(), [routed](benchmark::State& state) {
      routed->run(state);
    })->UseManualTime();
  }
  benchmark::AddCustomContext("device", pool.device().fingerprint());
  benchmark::AddCustomContext("mode", arguments.mode);
  if (benchmark::RunSpecifiedBenchmarks() == 0)
    return kBadInput;  // It has said that the filter matches none.
  benchmark::Shutdown();
  return std::ranges::any_of(all, &Routed::failed) ? kVerdictFailed : kDone;
}

Command bench_command() {
  return {"mla-bench", "Time a table's routes under Google Benchmark, whose --benchmark_* flags it takes",
          "mla-bench --table results/h200.json --benchmark_filter=fp8 --benchmark_repetitions=9", run};
}

void print_help() {
  run_alone(bench_command(), {"--help"});
  benchmark::PrintDefaultHelp();
}

// The library takes its own flags and leaves ours. Later flags win, so the user's replace these defaults.
ExitCode run_benchmarks(char* program, std::vector<std::string> words) {
  words.insert(words.begin(), {"--benchmark_time_unit=us", "--benchmark_min_time=0.1"});
  std::vector<char*> values{program};
  for (std::string& word : words) values.push_back(word.data());
  auto count = static_cast<int>(values.size());
  values.push_back(nullptr);
  benchmark::Initialize(&count, values.data(), print_help);
  return run_alone(bench_command(), {values.begin() + 1, values.begin() + count});
}

}  // namespace
}  // namespace mla::cli

int main(int count, char** values) {
  return mla::cli::run_main(count, values, [&](std::vector<std::string> words) {
    return mla::cli::run_benchmarks(values[0], std::move(words));
  });
}
