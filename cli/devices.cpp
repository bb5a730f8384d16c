#include <sys/utsname.h>
#include <unistd.h>

#include "base/text_table.hpp"
#include "cli/commands.hpp"
#include "harness/backends.hpp"
#include "harness/timing/bandwidth.hpp"
#include "kernels/catalog.hpp"
#include "kernels/cpu/vectors/vectors.hpp"
#include "kernels/hip/self_test/self_test.hpp"

namespace mla::cli {
namespace {

struct DevicesArguments : DeviceArguments {
  void declare(Options& options) { add_backend(options, backend); }
};

std::string device_line(const DeviceDescription& device) {
  const mla_device_info& info = device.info;
  const std::string units =
      info.backend == MLA_BACKEND_CPU ? fmt::format("{} threads, {}", info.units, cpu::vector_target())
      : info.backend == MLA_BACKEND_HIP
          ? fmt::format("{}{} CUs, {}", info.arch == 0 ? "" : fmt::format("gfx{}, ", info.arch), info.units,
                        device.driver)
          : fmt::format("sm_{}, {} SMs, driver {}", info.arch, info.units, device.driver);
  return fmt::format("{}: {}, {} MiB of cache, {:.1f} GiB", device.name, units, info.cache_bytes >> 20,
                     static_cast<double>(device.memory_bytes) / 0x1p30);
}

std::vector<DeviceDescription> devices_of(const std::string& backend) {
  if (backend == kEmulatorBackend) return {open_backend(backend, 0)->description()};
  return list_devices(kBackends.parse(backend));
}

// A failed form may disable a kernel for some formats only, so it is listed too.
void add_self_test(const mla_device_info& card, Json& entry, TextTable& rows) {
  const hip::Target& target = hip::target_of(card);
  const hip::Faults& faults = hip::self_test_faults(card.index, target);
  entry["fp8_format"] = kKvFormats.of(target.fp8);
  for (int form = 0; form < hip::form_count(target.arch); ++form) {
    const std::string& fault = faults.at(form);
    entry["self_test"][hip::kFormNames.of(form)] = fault.empty() ? "ok" : fault;
    if (!fault.empty())
      rows.add_remark(fmt::format("{} failed the self-test: {}", hip::kFormNames.of(form), fault));
  }
}

Json host_json() {
  utsname system{};
  uname(&system);
  return {{"name", system.nodename},
          {"system", fmt::format("{} {} {}", system.sysname, system.release, system.machine)},
          {"cpus", sysconf(_SC_NPROCESSORS_ONLN)},
          {"memory_bytes", describe_device(MLA_BACKEND_CPU, 0).memory_bytes}};
}

std::string host_line(const Json& host) {
  return printable(fmt::format("host {}: {}, {} CPUs, {:.1f} GiB", host.at("name").get<std::string>(),
                               host.at("system").get<std::string>(), host.at("cpus").dump(),
                               host.at("memory_bytes").get<double>() / 0x1p30)) +
         "\n\n";
}

// This command has no database, so it may open the device. One that is full or taken is still listed.
std::string measure_bandwidth(const DeviceDescription& device, Json& entry) {
  try {
    const double gbps =
        read_bandwidth_gbps(*open_device(static_cast<mla_backend>(device.info.backend), device.info.index));
    entry["read_gbps"] = gbps;
    return fmt::format(", reads {:.0f} GB/s", gbps);
  } catch (const Error& error) {
    entry["read_gbps"] = nullptr;
    return fmt::format(", bandwidth not measured: {}", error.what());
  }
}

ExitCode run_devices(const DevicesArguments& arguments, const Invocation& invocation) {
  const std::string backend =
      arguments.backend == "gpu" ? kBackends.of(choose_backend("gpu")) : arguments.backend;
  std::vector<std::string_view> names(kBackends.names.begin(), kBackends.names.end());
  if (backend != "auto") {
    devices_of(backend);  // One that was asked for must be there.
    names = {backend};
  }
  const Json host = host_json();
  Json entries = Json::array();
  TextTable rows({"backend", ">index", "device"});
  for (const std::string_view name : names) {
    try {
      for (const DeviceDescription& device : devices_of(std::string(name))) {
        Json& entry = entries.emplace_back(device_json(device));
        entry.update(Json{
            {"backend", name}, {"available", true}, {"host", host}, {"disabled_kernels", Json::object()}});
        const std::string bandwidth = name == kEmulatorBackend ? "" : measure_bandwidth(device, entry);
        rows.add({std::string(name), std::to_string(std::max(device.info.index, 0)),
                  device_line(device) + bandwidth});
        for (const Kernel& kernel : built_in_kernels()) {
          const auto reason = kernel.unavailable(device.info);
          if (kernel.backend() != device.info.backend || !reason) continue;
          entry["disabled_kernels"][kernel.name()] = *reason;
          rows.add_remark(fmt::format("without {}: {}", kernel.name(), *reason));
        }
        if (device.info.backend == MLA_BACKEND_HIP) add_self_test(device.info, entry, rows);
      }
    } catch (const Error& error) {
      entries.push_back({{"backend", name}, {"available", false}, {"reason", error.what()}});
      rows.add({std::string(name), "-", fmt::format("unavailable: {}", error.what())},
               {{2, Style::kWarning}});
    }
  }
  invocation.json ? print_json(entries) : print(host_line(host) + rows.text());
  return kDone;
}

}  // namespace

Command devices_command() {
  return {"devices", "List what can run here, and why the rest cannot", "devices --json", run_devices};
}

}  // namespace mla::cli
