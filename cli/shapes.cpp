#include "base/text_table.hpp"
#include "cli/commands.hpp"
#include "kernels/catalog.hpp"
#include "tuning/kernel_choices.hpp"

namespace mla::cli {
namespace {

struct ShapesArguments : DeviceArguments {
  SuiteArguments suite;

  void declare(Options& options) {
    add_suite_options(options, suite, "file,--shapes");
    add_device_options(options, *this);
  }
};

ExitCode run_shapes(const ShapesArguments& arguments, const Invocation& invocation) {
  const Suite suite = load_suite(arguments.suite);
  std::vector<KernelInfo> kernels;
  if (arguments.plugins.empty()) {
    std::ranges::transform(built_in_kernels(), std::back_inserter(kernels), describe_kernel);
  } else {
    kernels = WorkerPool(pool_options(arguments)).kernels();
  }
  check_kernel_choices(suite, kernels);

  if (invocation.json) {
    std::string text;  // One problem a line, which is far smaller than a tree of them all.
    for (const Task& task : suite.tasks)
      text += (text.empty() ? "[\n  " : ",\n  ") + json_text(problem_json(task.problem, Detail::kAll));
    print(text + "\n]\n");
    return kDone;
  }
  TextTable rows({"workload", "shape", ">sm_scale"});
  for (const auto& [problem, workloads] : suite.tasks) {
    rows.add(
        {geometry_text(problem.geometry), problem.shape_text(), fmt::format("{:.6g}", problem.sm_scale)});
  }
  print(rows.text());
  note(fmt::format("{}: {} problems", suite.name, suite.tasks.size()));
  return kDone;
}

}  // namespace

Command shapes_command() {
  return {"shapes", "List the problems that a shape file expands to", "shapes shapes/deepseek.yaml",
          run_shapes};
}

}  // namespace mla::cli
