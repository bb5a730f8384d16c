#include "regression/worker_build.hpp"

#include <unistd.h>

#include "dispatch/router.hpp"
#include "kernels/catalog.hpp"

namespace mla {
namespace {

namespace fs = std::filesystem;

bool is_plugin(const fs::path& file) {
  return file.extension() == ".so" || file.filename().string().find(".so.") != std::string::npos;
}

WorkerPool start_pool(const fs::path& file, PoolOptions options) {
  if (is_plugin(file)) {
    options.plugins.push_back(file.string());
    return WorkerPool(std::move(options));
  }
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored) || access(file.c_str(), X_OK) != 0)
    reject("{}: not a program; --paired takes two mla-tune programs, or plugins (*.so)", file.string());
  options.program = fs::absolute(file);
  constexpr const char* kMend = "give a build of mla-tune near this one's release, or compare separate runs";
  try {
    return WorkerPool(options);
  } catch (const Error& error) {
    // A failure that names the program is its own. The others are the device's.
    if (!std::string_view(error.what()).starts_with(options.program.string())) throw;
    reject("{}; {}", error.what(), kMend);
  } catch (const Json::exception& error) {
    reject("{}: its workers speak another protocol ({}); {}", file.string(), error.what(), kMend);
  }
}

}  // namespace

WorkerBuild::WorkerBuild(fs::path file, const Suite& suite, BuildOptions options)
    : file_(std::move(file)),
      suite_(suite),
      options_(std::move(options)),
      pool_(start_pool(file_, options_.pool)) {
  if (!is_plugin(file_) || !options_.kernel_patterns.empty()) return;
  for (const KernelInfo& kernel : pool_.kernels()) {
    if (!is_built_in(kernel.name)) options_.kernel_patterns.push_back(kernel.name);
  }
}

void WorkerBuild::check_table(const std::string& table_file) const {
  std::vector<Problem> problems = problems_of(suite_.tasks);
  check_table_covers(table_file, *options_.table, pool_, problems);
  std::erase_if(problems, [&](const Problem& problem) {
    const Route& route = *options_.table->find(problem.geometry, problem.step()).route;
    return !is_built_in(route.candidate.kernel);
  });
  if (is_plugin(file_) && !problems.empty()) {
    reject(
        "{} routes {} to built-in kernels, so {} would not be timed; leave those shapes out, or drop --table",
        table_file, problem_list(problems), file_.string());
  }
}

Recording WorkerBuild::heading() const {
  Recording recording{.source = file_.string(), .series = {"", pool_.device(), options_.bench.mode}};
  if (options_.bench.mode == Mode::kGraph) recording.method_version = pool_.graph_method();
  return recording;
}

CandidateList WorkerBuild::candidate_list(size_t problem) {
  const Task& task = suite_.tasks.at(problem);
  if (options_.table) return routed_candidates(pool_, options_.table.get(), task.problem);
  const auto names_kernels = [&](size_t workload) { return !suite_.kernels.at(workload).empty(); };
  if (!options_.kernel_patterns.empty() || std::ranges::any_of(task.workloads, names_kernels))
    return gather_candidates(pool_, suite_, task, {.patterns = options_.kernel_patterns});
  return routed_candidates(pool_, shipped_table_for(pool_.device()).get(), task.problem);
}

Bench& WorkerBuild::bench(size_t problem) {
  return benches_.try_emplace(problem, pool_, suite_.tasks.at(problem).problem, options_.bench).first->second;
}

void WorkerBuild::restart() {
  for (const KernelInfo& kernel : pool_.kernels()) pool_.replace_worker(kernel.name);
}

}  // namespace mla
