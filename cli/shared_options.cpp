#include "cli/shared_options.hpp"

#include <algorithm>
#include <ranges>

#include "cli/support.hpp"
#include "workloads/models/model_config.hpp"
#include "workloads/shapes/model_suite.hpp"

namespace mla::cli {
namespace {

std::vector<int32_t> chosen_formats(const SuiteArguments& arguments) {
  std::vector<int32_t> formats;
  for (const std::string& list : arguments.kv_formats) {
    for (const auto name : std::views::split(list, ',')) {
      const int32_t format = kKvFormats.parse(canonical_value({name.begin(), name.end()}));
      if (std::ranges::find(formats, format) == formats.end()) formats.push_back(format);
    }
  }
  return formats;
}

Suite suite_of_model(const SuiteArguments& arguments, const std::vector<int32_t>& formats,
                     std::optional<int32_t> q_dtype) {
  const Stack model = read_model_config(arguments.model, {arguments.model_family, !formats.empty()})
                          .divided(std::max(arguments.tp, 1));
  Storage storage{.q_dtype = q_dtype};
  if (arguments.page_size > 0) storage.page_size = arguments.page_size;
  std::vector<Stack> stacks;
  if (formats.empty()) stacks.push_back(model.stored_as(storage));
  for (const int32_t format : formats) {
    storage.kv_format = format;
    stacks.push_back(model.stored_as(storage));
  }
  return model_suite(arguments.model, stacks);
}

}  // namespace

void add_backend(Options& options, std::string& backend, const std::string& help) {
  options.add("--backend", backend, help).one_of({"auto", "gpu", "cpu", "cuda", "hip", "hip-emu"});
}

void add_mode(Options& options, std::string& mode, const std::string& help) {
  options.add("--mode", mode, help).one_of({"graph", "cold"});
}

void add_plugins(Options& options, DeviceArguments& arguments) {
  options.add("--plugin", arguments.plugins,
              "A shared library or a Python file of further kernels; may be repeated");
  options.flag("--peers", arguments.peers,
               "Add the kernels of FlashInfer, FlashMLA and the like, where installed");
  options.add("--python", arguments.python, "The Python, with PyTorch, for those two").showing_default();
}

void add_one_device(Options& options, DeviceArguments& arguments) {
  add_backend(options, arguments.backend);
  options.add("--devices", arguments.device, "The index of the GPU to use").within(0, 1023);
}

void add_device_options(Options& options, DeviceArguments& arguments) {
  add_one_device(options, arguments);
  add_plugins(options, arguments);
}

void add_kernel_filter(Options& options, std::vector<std::string>& patterns) {
  options.add("--kernel", patterns, "Only kernels of this family, name or glob; may be repeated");
}

void add_table_options(Options& options, TableArguments& arguments) {
  options.add("--db", arguments.database, "The database").showing_default();
  options.add("--table", arguments.file, "A JSON table to read instead of the database");
  options.add("--label", arguments.label, "Take this label's routes; by default `default`, or the only one");
  options.add("--device", arguments.device, "Take the routes of the device whose name contains this");
  add_mode(options, arguments.mode, "Take this timing mode's routes; by default graph, or the only one");
  add_backend(options, arguments.backend, "Take this backend's routes");
}

void add_suite_options(Options& options, SuiteArguments& arguments, const std::string& shapes_name) {
  options.add(shapes_name, arguments.shapes, "A shape file, or the name of a shipped one");
  options.add("--model", arguments.model, "Instead, a Hugging Face config.json or its folder");
  options.add("--model-family", arguments.model_family,
              "Read the model as one of this model_type, such as llama or deepseek_v3");
  options.add("--tp", arguments.tp, "The GPUs that share the model's heads; by default 1")
      .within(1, kMaxHeads);
  options.add(
      "--kv-format", arguments.kv_formats,
      "The model's cache formats, such as bf16,fp8; by default its config's. It narrows a shape file");
  options.add("--q-dtype", arguments.q_dtype,
              "The model's Q type, bf16 or fp16; by default its config's. It narrows a shape file");
  options
      .add("--page-size", arguments.page_size,
           "The model's page size; by default 64. It narrows a shape file")
      .within(1, MLA_MAX_KV_LEN);
}

Suite load_suite(const SuiteArguments& arguments) {
  if (arguments.shapes.empty() && arguments.model.empty())
    reject("--shapes is required; give --shapes FILE, or --model config.json");
  if (!arguments.shapes.empty() && (!arguments.model.empty() || arguments.tp > 0))
    reject("--model and --tp take the place of a shape file; in one, write `model:` and `tp:`");
  if (!arguments.shapes.empty() && !arguments.model_family.empty())
    reject("--model-family goes with --model; in a shape file, write `model_family:`");
  std::optional<int32_t> q_dtype;
  if (!arguments.q_dtype.empty()) q_dtype = kDtypes.parse(canonical_value(arguments.q_dtype));
  const std::vector<int32_t> formats = chosen_formats(arguments);
  if (!arguments.model.empty()) return suite_of_model(arguments, formats, q_dtype);

  Suite suite = read_suite(locate_shapes(arguments.shapes));
  const auto unwanted = [&](const mla_geometry& geometry) {
    return (!formats.empty() && std::ranges::find(formats, geometry.kv_format) == formats.end()) ||
           (q_dtype && q_dtype != geometry.q_dtype) ||
           (arguments.page_size > 0 && arguments.page_size != geometry.page_size);
  };
  std::erase_if(suite.tasks, [&](const Task& task) { return unwanted(task.problem.geometry); });
  std::erase_if(suite.stacks, [&](const Stack& stack) { return unwanted(stack.kinds.front().geometry); });
  if (suite.tasks.empty())
    reject("{}: no workload has that --kv-format, --q-dtype and --page-size; see `mla-tune shapes`",
           arguments.shapes);
  return suite;
}

}  // namespace mla::cli
