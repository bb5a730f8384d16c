#include "workloads/shapes/suite.hpp"

#include "workloads/shapes/workload.hpp"

namespace mla {
namespace {

KernelChoice choice_of(const std::string& pattern, const YamlValue& where, const Fields& params) {
  KernelChoice choice{pattern, {}, where.place()};
  size_t combinations = 1;
  for (const auto& [name, values] : params) {
    choice.sweeps[name] = {values.counts(0, INT32_MAX), values.place()};
    combinations *= choice.sweeps[name].values.size();
    if (combinations > kMostValues)
      where.refuse("{} sweeps more than {} combinations; list fewer values", pattern, kMostValues);
  }
  return choice;
}

// A workload's `kernels`: names, each with the parameter values to sweep.
std::vector<KernelChoice> read_kernel_choices(const YamlValue& kernels) {
  constexpr size_t kMostChoices = 256;
  std::vector<KernelChoice> choices;
  for (const YamlValue& item : kernels.items()) {
    if (choices.size() > kMostChoices)
      kernels.refuse("more than {} kernels are listed; use a glob", kMostChoices);
    if (!item.is_map()) {
      choices.push_back(choice_of(lower_case(item.text()) == "all" ? "*" : item.text(), item, {}));
      continue;
    }
    Fields fields = item.fields();
    if (const auto name = fields.extract("name")) {  // {name: splitk, splits: [1, 2]}
      const bool nested = fields.size() == 1 && fields.contains("params");
      choices.push_back(
          choice_of(name.mapped().text(), item, nested ? fields.at("params").fields() : fields));
      continue;
    }
    for (const auto& [key, params] : fields) {  // {splitk: {splits: [1, 2]}}
      choices.push_back(choice_of(params.key(), params, params.is_null() ? Fields{} : params.fields()));
    }
  }
  return choices;
}

auto identity(const Problem& problem) {
  return std::tuple(sort_key(problem.geometry), problem.sm_scale, problem.batch, problem.kv_len,
                    problem.q_len, problem.ragged, problem.each, problem.lists);
}

class SuiteBuilder {
 public:
  void add_workload(const YamlValue& workload, const Fields& fields) {
    const size_t index = suite.kernels.size();
    suite.kernels.push_back(fields.contains("kernels") ? read_kernel_choices(fields.at("kernels"))
                                                       : std::vector<KernelChoice>{});
    Workload expanded = expand_workload(workload, fields, kMostProblems - expanded_);
    for (const Stack& stack : expanded.stacks) {
      if (stacks_.emplace(stack.text(), stack.tp).second) suite.stacks.push_back(stack);
    }
    for (Problem& problem : expanded.problems) {
      ++expanded_;
      listed_ += problem.each.size();
      if (listed_ > kMostListed)
        workload.refuse("the suite lists more than {} lengths in all; split it", kMostListed);
      const auto [place, is_new] = places_.try_emplace(identity(problem), suite.tasks.size());
      if (is_new) suite.tasks.push_back({std::move(problem), {}});
      std::vector<size_t>& workloads = suite.tasks[place->second].workloads;
      if (workloads.empty() || workloads.back() != index) workloads.push_back(index);
    }
  }

  Suite suite;

 private:
  std::map<decltype(identity({})), size_t> places_;
  std::set<std::pair<std::string, int32_t>> stacks_;
  size_t expanded_ = 0;
  size_t listed_ = 0;
};

// A GPU MODE task.yml, which is read as workloads.
bool is_contest_task(const YamlValue& file) {
  if (!file.is_map()) return false;
  const Fields fields = file.fields();
  return !fields.contains("workloads") && (fields.contains("benchmarks") || fields.contains("tests"));
}

// One item of `tests` or `benchmarks`, in every format that the contest offers. Its seed is not used.
Fields contest_workload(const YamlValue& item) {
  const std::map<std::string, std::string> names{
      {"batchsize", "batch"}, {"qseqlen", "q_len"}, {"kvseqlen", "kv_len"}};
  Fields fields{{"kv_format", item.standing_for("[bf16, fp8, mxfp4]")}};
  for (const auto& [key, value] : item.fields()) {
    if (key == "seed") continue;
    if (!names.contains(key))
      value.refuse("unknown key '{}'{}", value.key(),
                   suggestion(key, {"batchsize", "qseqlen", "kvseqlen", "seed"}));
    fields.emplace(names.at(key), value);
  }
  if (!fields.contains("batch") || !fields.contains("kv_len"))
    item.refuse(
        "a contest shape needs batchsize and kvseqlen, as in {{batchsize: 4, qseqlen: 1, kvseqlen: 1024}}");
  return fields;
}

// Its benchmarks are the problems. Where it has none, its tests are.
Suite contest_suite(const YamlValue& file, const std::string& default_name) {
  const Fields top = file.fields();
  const auto suite_of = [&](const char* key) {
    SuiteBuilder builder;
    if (!top.contains(key) || top.at(key).is_empty()) return builder.suite;
    for (const YamlValue& item : top.at(key).items()) builder.add_workload(item, contest_workload(item));
    return builder.suite;
  };
  Suite suite = suite_of("benchmarks");
  const Suite tests = suite_of("tests");
  if (suite.tasks.empty()) suite = tests;
  if (suite.tasks.empty())
    file.refuse("`benchmarks` and `tests` are empty; add {{batchsize: 4, kvseqlen: 1024}}");
  for (const Task& test : tests.tasks) {
    if (std::ranges::count(suite.tasks, test.problem, &Task::problem) == 0)
      suite.checks.push_back(test.problem);
  }
  suite.name = top.contains("name") ? top.at("name").text() : default_name;
  return suite;
}

}  // namespace

std::vector<ParamValues> KernelChoice::pins() const {
  std::vector<ParamValues> all(1);
  for (const auto& [name, sweep] : sweeps) {
    std::vector<ParamValues> longer;
    for (const ParamValues& pinned : all) {
      for (const int32_t value : sweep.values) longer.emplace_back(pinned)[name] = value;
    }
    all = std::move(longer);
  }
  return all;
}

Suite suite_of_workload(const YamlValue& workload, const Fields& fields) {
  SuiteBuilder builder;
  builder.add_workload(workload, fields);
  return std::move(builder.suite);
}

Suite read_suite(const std::filesystem::path& path) {
  const YamlValue file = YamlValue::load(path);
  if (is_contest_task(file)) return contest_suite(file, path.stem().string());
  Fields top = workload_fields(file, {"name", "device", "workloads"});
  SuiteBuilder builder;
  const auto name = top.extract("name");
  const auto device = top.extract("device");
  builder.suite.name = name ? name.mapped().text() : path.stem().string();
  builder.suite.device = device ? device.mapped().text() : "";

  const auto workloads = top.extract("workloads");
  if (!workloads) {
    builder.add_workload(file, top);
    return std::move(builder.suite);
  }
  for (const auto& [key, stray] : top)
    stray.refuse("'{}' stands beside `workloads`; move it into each workload", stray.key());
  for (const YamlValue& workload : workloads.mapped().items())
    builder.add_workload(workload, workload_fields(workload, {}));
  return std::move(builder.suite);
}

std::vector<Problem> problems_of(const std::vector<Task>& tasks) {
  std::vector<Problem> problems(tasks.size());
  std::ranges::transform(tasks, problems.begin(), &Task::problem);
  return problems;
}

}  // namespace mla
