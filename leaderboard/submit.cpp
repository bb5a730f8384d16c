#include "leaderboard/submit.hpp"

#include <algorithm>
#include <random>
#include <set>

#include "base/files.hpp"
#include "leaderboard/compile.hpp"
#include "leaderboard/embedded_files.hpp"
#include "leaderboard/python_launch.hpp"
#include "leaderboard/shapes.hpp"
#include "spec/spelling.hpp"
#include "tuning/stored_fit.hpp"

namespace mla {
namespace {

namespace fs = std::filesystem;

constexpr double kLeastCompileTimeoutS = 30;

Launch launch_for(const Entry& entry, const SubmitOptions& options) {
  Launch launch = entry.kind == kPythonEntry
                      ? python_launch(options.python, entry.ready_made ? "provider" : "entry")
                      : watched(Launch::of_worker());
  launch.open_timeout_s = options.attempt.timeout_s.value_or(launch.open_timeout_s);
  if (options.memory_limit_bytes) launch.watched_memory_bytes = options.memory_limit_bytes;
  return launch;
}

std::vector<KernelInfo> chosen_kernels(std::vector<KernelInfo> kernels, const Entry& entry,
                                       const DeviceDescription& device,
                                       const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) check_kernel_pattern(pattern, "--kernel", kernels);
  std::erase_if(kernels, [&](const KernelInfo& kernel) {
    return !patterns.empty() && std::ranges::none_of(patterns, [&](const std::string& pattern) {
      return kernel_matches(pattern, kernel.name);
    });
  });
  const std::string wanted = kBackends.of(kernels.at(0).backend);
  std::erase_if(kernels, [&](const KernelInfo& kernel) { return kernel.backend != device.info.backend; });
  if (kernels.empty()) {
    fail(MLA_ERROR_DEVICE,
         "{} needs the {} backend, and the device at hand is {}; see `mla-tune devices` and --backend",
         entry.path.string(), wanted, device.name);
  }
  return kernels;
}

// Only the same file replaces an entry, so another with the same default name gets more of its path. A
// rejection replaces nothing, and needs no name of its own.
std::string free_name(const EntryRecord& entry, const std::vector<EntryRecord>& accepted) {
  std::map<std::string, const EntryRecord*> holders;
  for (const EntryRecord& earlier : accepted) holders[earlier.name] = &earlier;
  const fs::path path = entry.source;
  const std::array names{
      entry.name,
      fmt::format("{} ({})", entry.name, (path.parent_path().filename() / path.filename()).string()),
      fmt::format("{} ({})", entry.name, entry.source)};
  for (const std::string& name : names) {
    std::error_code ignored;
    const auto holder = holders.find(name);
    if (holder != holders.end() &&
        (holder->second->hash == entry.hash || fs::equivalent(holder->second->source, path, ignored)))
      return name;
  }
  if (entry.status != Status::kOk) return entry.name;
  const auto unused =
      std::ranges::find_if(names, [&](const std::string& name) { return !holders.contains(name); });
  return unused == names.end() ? names.back() : *unused;
}

}  // namespace

Entry find_entry(const std::string& given) {
  std::error_code ignored;
  const std::string ready_name = lower_case(given);
  const fs::path provider =
      fmt::format("python/mla_tune/providers/{}.py", ready_name == "pytorch" ? "sdpa" : ready_name);
  const bool ready_made = !fs::is_regular_file(given, ignored) && !ready_name.starts_with('_') &&
                          embedded_files().contains(provider.string());
  const fs::path path = ready_made ? unpack_embedded_files() / provider : fs::path(given);
  if (!fs::is_regular_file(path, ignored))
    reject(
        "{}: there is no such file; give an entry's file, or a provider such as pytorch, flashinfer or "
        "flashmla",
        given);

  Entry entry{fs::absolute(path).lexically_normal(), ready_made ? ready_name : path.stem().string(), "", "",
              ready_made};
  // Every contest entry has that name.
  if (entry.name == "submission") entry.name = (entry.path.parent_path().filename() / entry.name).string();
  const std::string content = read_file(path, size_t{2} << 30);
  const bool is_source = std::set<fs::path>{".c", ".cc", ".cpp", ".cxx", ".cu"}.contains(path.extension());
  if (is_source) {
    entry.kind = "source";
  } else if (content.starts_with("\177ELF") || path.extension() == ".so" || path.extension() == ".ptx") {
    entry.kind = "plugin";
  } else if (lower_case(path.extension()) == ".py") {
    entry.kind = kPythonEntry;
  } else {
    reject("{}: not a kind of entry; give a .py, .cu, .cpp, .c or .ptx file, or a shared library", given);
  }
  entry.hash = is_source ? source_hash(path) : content_hash(content);
  return entry;
}

void check_suite_suits(const Entry& entry, const Suite& suite) {
  if (entry.kind != kPythonEntry) return;
  for (const Problem& shape : shapes_of(problems_of(suite.tasks))) {
    if (!suits_contest(shape.geometry)) {
      reject(
          "{} has {}; a Python entry computes dense MLA on a bf16 Q without a window or a soft cap, so "
          "choose "
          "other shapes",
          suite.name, shape.text());
    }
  }
}

Submission submit(WorkerPool& pool, const Entry& entry, const Suite& suite, const SubmitOptions& options) {
  const Launch launch = launch_for(entry, options);
  EntryRecord record{options.name.empty() ? entry.name : options.name, entry.kind, entry.path, entry.hash};
  record.author = options.author;
  Submission submission;
  std::vector<KernelInfo> kernels;
  try {
    if (entry.kind == "plugin") submission.plugin = entry.path;
    if (entry.kind == "source") {
      Launch compiler = launch;
      compiler.open_timeout_s = std::max(launch.open_timeout_s, kLeastCompileTimeoutS);
      const Compiled compiled = compile_entry(entry.path, options.compiler_flags, pool.device(), compiler);
      options.note(fmt::format("{}: {}", compiled.how, compiled.plugin.string()));
      submission.plugin = compiled.plugin;
    }
    const fs::path& loaded = submission.plugin.empty() ? entry.path : submission.plugin;
    kernels = pool.admit(loaded, launch);
    if (options.attempt.wrong_cases) options.attempt.wrong_cases->add_plugin(loaded);
  } catch (const WorkerFailure& failure) {
    if (entry.ready_made || failure.status() == MLA_ERROR_IO)
      fail(MLA_ERROR_DEVICE, "{} cannot run {}: {}; see --python", options.python, entry.name,
           failure.what());
    record.status = failure.trial_status();
    record.remark = failure.what();
    return {{{options.attempt.mode, {record}, {}}}, {}};
  }

  const bool has_several = kernels.size() > 1;
  for (const KernelInfo& kernel : chosen_kernels(kernels, entry, pool.device(), options.kernel_patterns)) {
    if (entry.kind != kPythonEntry && (options.name.empty() || has_several))
      record.name = options.name.empty() ? kernel.name : fmt::format("{}/{}", options.name, kernel.name);
    Attempt& attempt =
        submission.attempts.emplace_back(attempt_suite(pool, kernel, suite, record, options.attempt));
    if (!options.name.empty() || entry.ready_made) continue;
    const std::string name = free_name(attempt.records.front(), options.accepted);
    for (EntryRecord& ranked : attempt.records) ranked.name = name;
  }
  return submission;
}

size_t store_attempt(Store& store, Series series, const std::string& command, const Suite& suite,
                     const Attempt& attempt) {
  series.mode = attempt.mode;
  std::random_device entropy;  // The seeds stay secret; this one only tells runs apart.
  const Run run = store.begin_run(series, command, mix(entropy(), entropy()));
  add_suite(store, run, suite.name, problems_of(suite.tasks), attempt.records);
  if (attempt.wrong_build) add_wrong_entry(store, run, *attempt.wrong_build);
  if (attempt.trials.empty()) return 0;
  for (auto next = attempt.trials.begin(); next != attempt.trials.end();) {
    const Problem& problem = next->first;
    Findings findings;
    for (; next != attempt.trials.end() && next->first == problem; ++next)
      findings.trials.push_back(next->second);
    store.add(run, problem, Purpose::kShape, findings);
  }
  const RoutingTable table = refit(store, run).table;
  return std::ranges::count_if(table.routes(), [&](const Route& route) {
    return route.candidate.kernel == attempt.trials.front().second.candidate.kernel;
  });
}

}  // namespace mla
