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

// How many of the model's layers the problem stands for.
int32_t layers_like(const Problem& problem, const Suite& suite) {
  for (const Stack& stack : suite.stacks) {
    for (const LayerKind& kind : stack.kinds) {
      if (kind.geometry == problem.geometry && kind.sm_scale == problem.sm_scale) return kind.layers;
    }
  }
  return 0;
}

ExitCode run_shapes(const ShapesArguments& arguments, const Invocation& invocation) {
  const Suite suite = load_suite(arguments.suite);
  std::vector<KernelInfo> kernels;
  if (arguments.plugins.empty()) {
    std::ranges::transform(built_in_kernels(), std::back_inserter(kernels), describe_kernel);
  } else {
    kernels = WorkerPool(pool_options(arguments)).kernels();
  }
  check_kernel_choices(suite, kernels);

  // A shape file may have several models with the same layer.
  const bool has_counts = !arguments.suite.model.empty() && suite.stacks.front().counted;
  if (invocation.json) {
    std::string text;  // One problem a line, which is far smaller than a tree of them all.
    for (const Task& task : suite.tasks) {
      Json problem = problem_json(task.problem, Detail::kAll);
      if (has_counts) problem["layers"] = layers_like(task.problem, suite);
      text += (text.empty() ? "[\n  " : ",\n  ") + json_text(problem);
    }
    print_verbatim(text + "\n]\n");
    return kDone;
  }
  std::vector<std::string> headings{"workload", "shape", ">sm_scale"};
  if (has_counts) headings.emplace_back(">layers");
  TextTable rows(headings, 2);
  for (const auto& [problem, workloads] : suite.tasks) {
    std::vector<std::string> cells{geometry_text(problem.geometry), problem.shape_text(),
                                   fmt::format("{:.6g}", problem.sm_scale)};
    if (has_counts) cells.push_back(std::to_string(layers_like(problem, suite)));
    rows.add(cells);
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
