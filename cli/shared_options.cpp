#include "cli/shared_options.hpp"

#include <algorithm>
#include <set>

#include "cli/model_hub.hpp"
#include "cli/support.hpp"
#include "spec/fields.hpp"
#include "workloads/models/model_config.hpp"
#include "workloads/shapes/model_suite.hpp"

namespace mla::cli {
namespace {

std::vector<std::string> given_options(const SuiteArguments& arguments) {
  std::vector<std::string> names;
  for (const Field& field : all_fields()) {
    if (arguments.has(field.name)) names.push_back(option_for(field.name));
  }
  return names;
}

// One empty value stands for a field that was not given.
std::vector<std::optional<int32_t>> storage_choices(const SuiteArguments& arguments, const char* field) {
  const std::vector<int32_t> values = option_values(arguments.fields, field);
  if (values.empty()) return {std::nullopt};
  return {values.begin(), values.end()};
}

Suite suite_of_model(const SuiteArguments& arguments) {
  if (arguments.has("heads")) reject("--model sets the heads; divide them with --tp, or drop --model");
  const std::filesystem::path config = is_hub_name(arguments.model) ? fetch_model_config(arguments.model)
                                                                    : std::filesystem::path(arguments.model);
  const Stack model = read_model_config(config, {arguments.model_family, arguments.has("kv_format")})
                          .divided(std::max(arguments.tp, 1));
  const Storage usual;
  std::vector<Stack> stacks;
  for (const auto& q_dtype : storage_choices(arguments, "q_dtype")) {
    for (const auto& format : storage_choices(arguments, "kv_format")) {
      for (const auto& page_size : storage_choices(arguments, "page_size")) {
        for (const auto& precision : storage_choices(arguments, "precision")) {
          stacks.push_back(model.stored_as(
              {format, q_dtype, page_size.value_or(usual.page_size), precision.value_or(usual.precision)}));
          for (const LayerKind& kind : stacks.back().kinds) check_geometry_is_valid(kind.geometry);
        }
      }
    }
  }
  return model_suite(arguments.model, stacks, arguments.fields);
}

Suite noting_what_is_left_out(Suite suite) {
  std::set<std::string> noted;  // A model has a stack for each cache format and page size.
  for (const Stack& stack : suite.stacks) {
    if (stack.left_out().empty()) continue;
    const std::string text = fmt::format("read {} of the model's layers as softmax attention; left out {}",
                                         stack.layers(), stack.left_out());
    if (noted.insert(text).second) note(text);
  }
  return suite;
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

void add_layer_options(Options& options, SuiteArguments& arguments, const std::string& shapes_name) {
  options.add(shapes_name, arguments.shapes, "A shape file, or the name of a shipped one");
  options.add("--model", arguments.model, "Instead, a Hugging Face config.json, its folder, or OWNER/NAME");
  options.add("--model-family", arguments.model_family,
              "Read the model as one of this model_type, such as llama or deepseek_v3");
  options.add("--tp", arguments.tp, "The GPUs that share the model's heads; by default 1")
      .within(1, kMaxHeads);
  for (const Field& field : geometry_fields()) {
    if (field.role == Field::Role::kStorage || &field == &field_named("heads"))
      add_field_option(options, arguments, field.name);
  }
}

void add_field_option(Options& options, SuiteArguments& arguments, const std::string& name) {
  const Field& field = field_named(name);
  const std::string values = field.values.empty() ? "a list like 1,4 or a range like 1-8"
                                                  : fmt::format("any of {}", fmt::join(field.values, ","));
  options.add(option_for(name), arguments.fields[name],
              fmt::format("{}: {}. It narrows a shape file", field.help, values));
}

void add_suite_options(Options& options, SuiteArguments& arguments, const std::string& shapes_name) {
  add_layer_options(options, arguments, shapes_name);
  for (const char* name : {"batch", "kv_len", "q_len"}) add_field_option(options, arguments, name);
}

bool SuiteArguments::is_given() const {
  return has_source() || !model_family.empty() || tp > 0 || !given_options(*this).empty();
}

Suite load_suite(const SuiteArguments& arguments) {
  if (!arguments.has_source() && !(arguments.has("batch") && arguments.has("kv_len")))
    reject("--shapes is required; give --shapes FILE, or --model config.json, or both --batch and --kv-len");
  if (!arguments.shapes.empty() && (!arguments.model.empty() || arguments.tp > 0))
    reject("--model and --tp take the place of a shape file; in one, write `model:` and `tp:`");
  if (arguments.model.empty() && !arguments.model_family.empty())
    reject("--model-family goes with --model; in a shape file, write `model_family:`");
  if (!arguments.model.empty()) return noting_what_is_left_out(suite_of_model(arguments));
  if (arguments.tp > 0) reject("--tp divides the heads of a --model; give one GPU's with --heads");
  if (arguments.shapes.empty()) return suite_of_options(arguments.fields);

  Suite suite = read_suite(locate_shapes(arguments.shapes));
  narrow_suite(suite, arguments.fields);
  if (suite.tasks.empty()) {
    reject("{}: no workload has that {}; see `mla-tune shapes`", arguments.shapes,
           fmt::join(given_options(arguments), " and "));
  }
  return noting_what_is_left_out(std::move(suite));
}

Suite load_layers(SuiteArguments arguments, const std::string& batch, const std::string& kv_len) {
  if (arguments.has_source() || batch.empty() || kv_len.empty()) return load_suite(arguments);
  arguments.fields["batch"] = {batch};
  arguments.fields["kv_len"] = {kv_len};
  return load_suite(arguments);
}

}  // namespace mla::cli
