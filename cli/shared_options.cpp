#include "cli/shared_options.hpp"

namespace mla::cli {

void add_backend(Options& options, std::string& backend, const std::string& help) {
  options.add("--backend", backend, help).one_of({"auto", "gpu", "cpu", "cuda", "hip", "hip-emu"});
}

void add_mode(Options& options, std::string& mode, const std::string& help) {
  options.add("--mode", mode, help).one_of({"graph", "cold"});
}

void add_plugins(Options& options, std::vector<std::string>& plugins) {
  options.add("--plugin", plugins, "A shared library of further kernels; may be repeated");
}

void add_one_device(Options& options, DeviceArguments& arguments) {
  add_backend(options, arguments.backend);
  options.add("--devices", arguments.device, "The index of the GPU to use").within(0, 1023);
}

void add_device_options(Options& options, DeviceArguments& arguments) {
  add_one_device(options, arguments);
  add_plugins(options, arguments.plugins);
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

}  // namespace mla::cli
