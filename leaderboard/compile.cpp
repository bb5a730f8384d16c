#include "leaderboard/compile.hpp"

#include <unistd.h>

#include <cstdlib>
#include <iterator>
#include <set>
#include <sstream>

#include "base/files.hpp"
#include "leaderboard/embedded_files.hpp"
#include "leaderboard/worker/nvrtc.hpp"

namespace mla {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr size_t kMostSourceBytes = 64 << 20;

// The text of a source, followed by that of the files that it includes.
std::string gather(const fs::path& source, const std::vector<fs::path>& folders, std::set<fs::path>& seen) {
  std::string text = read_file(source, kMostSourceBytes);
  std::istringstream lines(text);
  std::vector<fs::path> searched{source.parent_path()};
  searched.insert(searched.end(), folders.begin(), folders.end());
  for (std::string line; std::getline(lines, line);) {
    const size_t open = line.find_first_of("\"<", line.find("include", line.find('#')));
    const size_t close = open == std::string::npos ? open : line.find_first_of("\">", open + 1);
    if (close == std::string::npos) continue;
    for (const fs::path& folder : searched) {
      const fs::path header = folder / line.substr(open + 1, close - open - 1);
      std::error_code ignored;
      if (fs::is_regular_file(header, ignored) && seen.insert(fs::canonical(header)).second)
        text += gather(header, folders, seen);
    }
  }
  return text;
}

std::string whole_text(const fs::path& source, const Words& flags) {
  std::vector<fs::path> folders;
  for (const std::string& flag : flags) {
    if (flag.starts_with("-I")) folders.emplace_back(flag.substr(2));
  }
  std::set<fs::path> seen;
  return gather(source, folders, seen);
}

// The variable's words, as in CXX="ccache g++", or else the first such program. Empty if there is none.
Words find_compiler(const char* variable, const std::string& name) {
  const char* given = std::getenv(variable);
  std::istringstream text(given == nullptr ? "" : given);
  Words words(std::istream_iterator<std::string>{text}, {});
  if (!words.empty()) return words;

  std::vector<fs::path> folders;
  const char* path = std::getenv("PATH");
  std::istringstream listed(path == nullptr ? "" : path);
  for (std::string folder; std::getline(listed, folder, ':');) folders.emplace_back(folder);
  for (const fs::path& home : cuda_homes()) folders.push_back(home / "bin");
  for (const fs::path& folder : folders) {
    if (access((folder / name).c_str(), X_OK) == 0) return {folder / name};
  }
  return {};
}

Words joined(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

class Compilation {
 public:
  Compilation(const fs::path& source, Words flags, const DeviceDescription& device, Launch launch)
      : source_(fs::absolute(source)),
        flags_(std::move(flags)),
        device_(device),
        launch_(std::move(launch)) {}

  Compiled run() const {
    if (source_.extension() != ".cu") return for_host();
    // Without a GPU it is still compiled, to show its errors.
    const int arch = device_.info.backend == MLA_BACKEND_CUDA ? device_.info.arch : 80;
    const std::string target = fmt::format("{}{}", arch, arch >= 90 ? "a" : "");
    const Words nvcc = find_compiler("CUDACXX", "nvcc");
    if (has_host_code()) {
      if (nvcc.empty()) {
        fail(MLA_ERROR_DEVICE,
             "{} has host code and so needs nvcc; set CUDA_HOME, or write it on device_kernel.h",
             source_.string());
      }
      return with(nvcc,
                  {"-std=c++20", "-O3", "-shared", "-Xcompiler=-fPIC",
                   fmt::format("-gencode=arch=compute_{0},code=sm_{0}", target)},
                  ".so");
    }
    const Words options{"-std=c++20", "-arch=compute_" + target};
    return nvcc.empty() ? without_nvcc(options) : with(nvcc, joined(options, {"-O3", "-ptx"}), ".ptx");
  }

 private:
  // Its headers may include kernel.h, which names the function in any case.
  bool has_host_code() const {
    const std::string own = read_file(source_, kMostSourceBytes);
    const std::string& searched = own.find("MLA_DEVICE_KERNEL") == std::string::npos ? text_ : own;
    return searched.find("mla_plugin_kernel") != std::string::npos;
  }

  Compiled for_host() const {
    const bool is_c = source_.extension() == ".c";
    const Words compiler = is_c ? find_compiler("CC", "cc") : find_compiler("CXX", "c++");
    if (compiler.empty())
      fail(MLA_ERROR_DEVICE, "there is no compiler for {}; install g++, or submit a shared library",
           source_.string());
    return with(compiler,
                {is_c ? "-std=gnu11" : "-std=c++20", "-O3", "-march=native", "-fopenmp", "-shared", "-fPIC"},
                ".so", {"-lm"});
  }

  // The processor is part of the key because of -march=native.
  fs::path place(const Words& recipe, const char* extension) const {
    const std::string key =
        fmt::format("{}\n{}\n{}\n{}\n{}", fmt::join(recipe, "\n"), fmt::join(flags_, "\n"), include_,
                    describe_device(MLA_BACKEND_CPU, 0).name, text_);
    return cache_folder("entries") / (content_hash(key) + extension);
  }

  std::string execute(Words command) const {
    Launch launch = launch_;
    launch.command = std::move(command);
    try {
      return WorkerProcess(launch).finish(launch.open_timeout_s);
    } catch (const WorkerFailure& failure) {
      throw failure.reworded(
          fmt::format("it does not compile: {} {}", launch.command.front(), failure.what()));
    }
  }

  Compiled with(const Words& compiler, const Words& options, const char* extension,
                const Words& libraries = {}) const {
    const fs::path plugin = place(joined(options, {execute(joined(compiler, {"--version"}))}), extension);
    if (fs::exists(plugin)) return {plugin, "cached"};
    const std::string draft = fmt::format("{}.{}{}", plugin.string(), getpid(), extension);
    execute(joined(joined(compiler, options),
                   joined({include_, source_, "-o", draft}, joined(flags_, libraries))));
    fs::rename(draft, plugin);
    return {plugin, "compiled with " + fs::path(compiler.back()).filename().string()};
  }

  Compiled without_nvcc(Words options) const {
    options = joined(options, {"-default-device", include_, "-I" + source_.parent_path().string()});
    const fs::path plugin = place({"nvrtc", options.at(1)}, ".ptx");
    if (fs::exists(plugin)) return {plugin, "cached"};
    for (const fs::path& home : cuda_homes()) options.push_back("-I" + (home / "include").string());
    try {
      const Json request{
          {"do", "compile"}, {"source", source_.string()}, {"options", joined(options, flags_)}};
      replace_file(plugin,
                   WorkerProcess(launch_).ask(request, launch_.open_timeout_s).at("ptx").get<std::string>());
      return {plugin, "compiled with NVRTC"};
    } catch (const WorkerFailure& failure) {
      if (failure.status() != MLA_ERROR_UNSUPPORTED)
        throw failure.reworded(fmt::format("it does not compile: {}", failure.what()));
    }
    const fs::path shipped = fs::path(source_).replace_extension(".ptx");
    if (!fs::exists(shipped))
      fail(MLA_ERROR_DEVICE, "there is neither nvcc nor NVRTC; set CUDA_HOME or MLA_NVRTC, or ship {}",
           shipped.string());
    return {shipped, "shipped as PTX, since there is no compiler"};
  }

  fs::path source_;
  Words flags_;
  const DeviceDescription& device_;
  Launch launch_;
  std::string text_ = whole_text(source_, flags_);
  std::string include_ = "-I" + (unpack_embedded_files() / "include").string();
};

}  // namespace

std::string source_hash(const fs::path& source) { return content_hash(whole_text(source, {})); }

Compiled compile_entry(const fs::path& source, const Words& flags, const DeviceDescription& device,
                       const Launch& launch) {
  return Compilation(source, flags, device, launch).run();
}

}  // namespace mla
