#include "base/terminal.hpp"
#include "cli/commands.hpp"

namespace mla::cli {
namespace {

struct KernelsArguments : DeviceArguments {
  void declare(Options& options) { add_device_options(options, *this); }
};

ExitCode run_kernels(const KernelsArguments& arguments, const Invocation& invocation) {
  const WorkerPool pool(untimed_pool_options(arguments));
  Json entries = Json::array();
  std::string text = fmt::format("On {}:\n", pool.device().name);
  for (const KernelInfo& kernel : pool.kernels()) {
    if (const WorkerFailure* failure = pool.load_failure(kernel.name))
      reject("{}: {}", kernel.name, failure->what());
    entries.push_back(kernel_json(kernel));
    text += fmt::format("\n{} ({}, {}){}\n", styled(Style::kHeading, kernel.name),
                        kBackends.of(kernel.backend), kPrecisions.of(kernel.precision),
                        kernel.unavailable.empty()
                            ? ""
                            : styled(Style::kWarning, " cannot run: ") + printable(kernel.unavailable));
    text += fmt::format("  computes: {}\n", fmt::join(kernel.features, " "));
    for (const ParamInfo& param : kernel.params) {
      text += fmt::format("  {:<11}  {:<15}  {}\n", param.name, fmt::format("{} to {}", param.min, param.max),
                          printable(param.help));
    }
  }
  invocation.json ? print_json(entries) : print(text);
  return kDone;
}

}  // namespace

Command kernels_command() {
  return {"kernels", "List the kernels and their parameters", "kernels --backend cpu", run_kernels};
}

}  // namespace mla::cli
