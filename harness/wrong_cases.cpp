#include "harness/wrong_cases.hpp"

#include <algorithm>

#include "base/escapes.hpp"
#include "base/files.hpp"
#include "harness/verify/explain.hpp"

namespace mla {
namespace {

constexpr size_t kMostCaseFiles = 32;
constexpr size_t kMostCasesOfAKernel = 4;  // in one run
constexpr std::string_view kCasePrefix = "wrong-";
constexpr std::string_view kCaseSuffix = ".safetensors";
constexpr size_t kCaseHashDigits = 12;

// Not a copy that the user has named.
bool is_saved_case(const std::string& name) {
  return name.starts_with(kCasePrefix) && name.ends_with(kCaseSuffix) &&
         name.find_first_not_of("0123456789abcdef", kCasePrefix.size()) ==
             kCasePrefix.size() + kCaseHashDigits &&
         name.size() == kCasePrefix.size() + kCaseHashDigits + kCaseSuffix.size();
}

}  // namespace

void WrongCases::remove_oldest() const {
  std::multimap<std::filesystem::file_time_type, std::filesystem::path, std::greater<>> earlier;
  std::error_code ignored;  // Another process may be doing the same.
  for (const auto& entry : std::filesystem::directory_iterator(folder_, ignored)) {
    if (is_saved_case(entry.path().filename()) && !saved_.contains(entry.path()))
      earlier.emplace(entry.last_write_time(ignored), entry.path());
  }
  size_t kept = saved_.size();
  for (const auto& [time, path] : earlier) {
    if (++kept > kMostCaseFiles) std::filesystem::remove(path, ignored);
  }
}

std::string WrongCases::command_for(const std::filesystem::path& file, const Candidate& candidate,
                                    const DeviceDescription& device) const {
  std::vector<std::string> words{"mla-tune", "check", std::filesystem::absolute(file), "--backend",
                                 kBackends.of(device.info.backend)};
  const auto add = [&](const char* option, const std::string& value) {
    words.insert(words.end(), {option, value});
  };
  if (device.info.index > 0) add("--devices", std::to_string(device.info.index));
  // All that the pool loaded kernels from, so that the command works in any folder.
  for (const std::string& plugin : pool_.plugins) add("--plugin", std::filesystem::absolute(plugin));
  if (pool_.peers) words.emplace_back("--peers");
  if (!pool_.python.command.empty()) {
    const std::filesystem::path python = pool_.python.command.front();
    add("--python", python.has_parent_path() ? std::filesystem::absolute(python) : python);
  }
  add("--kernel", candidate.kernel);
  for (const auto& [name, value] : candidate.params) add("--param", fmt::format("{}={}", name, value));
  return shell_command(words);
}

std::string WrongCases::save(const GeneratedCall& call, const Candidate& candidate,
                             const DeviceDescription& device) {
  const std::scoped_lock lock(mutex_);
  try {
    const std::string hash = content_hash(json_text(generated_call_json(call))).substr(0, kCaseHashDigits);
    const std::filesystem::path file = folder_ / fmt::format("{}{}{}", kCasePrefix, hash, kCaseSuffix);
    if (!saved_.contains(file)) {
      size_t& count = counts_[candidate.kernel];
      if (count == kMostCasesOfAKernel || saved_.size() == kMostCaseFiles)
        return ". Its input is not saved, since this run has saved enough others";
      std::filesystem::create_directories(folder_);
      replace_file(file, case_file_of(call));
      saved_.insert(file);
      ++count;
      remove_oldest();
    }
    return ". To replay it: " + command_for(file, candidate, device);
  } catch (const std::exception& error) {  // The verdict matters more.
    return fmt::format(". Its input could not be saved: {}", error.what());
  }
}

Verdict replay_call(WorkerPool& pool, const GeneratedCall& call, const Expected& expected,
                    const Candidate& candidate, double timeout_s) {
  const Gate& gate = gate_for(pool.find(candidate.kernel)->precision == MLA_PRECISION_FAST, call.kind);
  Json request = generated_call_json(call);
  request.update(candidate_json(candidate));
  const auto ask = [&](const char* action) {
    request["do"] = action;
    return pool.call(candidate.kernel, request, timeout_s);
  };
  const auto verdict_on = [&](const Json& reply) {
    const Observed observed = observed_from_json(reply);
    Verdict verdict = judge(call.problem.geometry, observed, expected, gate);
    verdict.fault = explain(call, {observed, expected, gate, verdict});
    return verdict;
  };
  if (call.edge_step) return verdict_on(ask("edge"));

  // As in a sweep, the kernel has met other data in the same buffers.
  Json load = generated_call_json(call);
  load.update(
      Json{{"do", "load"}, {"mode", kModes.of(call.timed_in.value_or(Mode::kCold))}, {"seed", ~call.seed}});
  pool.load(candidate.kernel, load, timeout_s);
  ask("check");
  load["seed"] = call.seed;
  pool.load(candidate.kernel, load, timeout_s);
  Verdict verdict = verdict_on(ask("check"));
  if (!verdict.passed() || !call.timed_in || call.kind == QueryKind::kCoarse) return verdict;

  constexpr int kSamples = 3;
  request["sampling"] = {kSamples, kSamples, 0, std::numeric_limits<double>::max()};
  verdict = verdict_on(ask("time"));
  if (!verdict.passed()) verdict.fault = "when timed, " + verdict.fault;
  return verdict;
}

}  // namespace mla
