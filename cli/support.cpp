#include "cli/support.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <random>

#include "base/files.hpp"
#include "base/random.hpp"
#include "base/terminal.hpp"
#include "dispatch/table_file.hpp"
#include "harness/backends.hpp"
#include "harness/worker/interrupt.hpp"
#include "leaderboard/worker/requests.hpp"
#include "spec/spelling.hpp"
#include "store/current.hpp"
#include "store/schema.hpp"
#include "tuning/stored_fit.hpp"

namespace mla::cli {

namespace fs = std::filesystem;

void complain(const std::string& text) {
  Screen screen = Screen::of(stderr);
  if (!screen.is_terminal) screen.columns = SIZE_MAX;
  const std::string line = fmt::format("{} {}\n", styled(Style::kBad, "mla-tune:"), printable(text));
  static_cast<void>(std::fputs(laid_out(line, screen).c_str(), stderr));
}

void print(const std::string& text) { print_verbatim(laid_out(text, Screen::of(stdout))); }

void print_verbatim(const std::string& text) {
  const bool written =
      std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
  // A reader that has seen enough, like `head`, is no failure.
  if (!written && errno != EPIPE) fail(MLA_ERROR_IO, "cannot write the results: {}", std::strerror(errno));
}

void print_json(const Json& value) { print_verbatim(json_text(value, 2) + '\n'); }

void note(const std::string& text) {
  static_cast<void>(
      std::fputs(laid_out("mla-tune: " + printable(text) + '\n', Screen::of(stderr)).c_str(), stderr));
}

double seconds_from_text(const std::string& option, const std::string& text) {
  static const std::map<std::string, double> units{{"", 1},   {"ms", 1e-3}, {"s", 1},
                                                   {"m", 60}, {"min", 60},  {"h", 3600}};
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const auto unit = units.find(std::string(end, text.data() + text.size()));
  if (error != std::errc() || unit == units.end() || !std::isfinite(value) || value <= 0) {
    reject("{} is '{}'; give a positive time like 90s, 5m or 1h", option, text);
  }
  return value * unit->second;
}

int32_t count_option(const std::string& option, const std::string& text, int32_t most) {
  try {
    const int32_t count = parse_count(text);
    if (count < 1) reject("'{}' is too few; use at least 1", text);
    if (count > most) reject("'{}' is too many; use at most {}", text, most);
    return count;
  } catch (const Error& error) {
    reject("{}: {}", option, error.what());
  }
}

int32_t count_option_or(const std::string& option, const std::string& text, int32_t if_not_given) {
  return text.empty() ? if_not_given : count_option(option, text, INT32_MAX);
}

fs::path locate_shapes(const std::string& name) {
  std::error_code error;
  fs::path given(name);
  if (fs::exists(given, error) || (given.has_parent_path() && given.parent_path() != "shapes")) return given;
  const fs::path file =
      given.has_extension() ? given.filename() : fs::path(given.filename().string() + ".yaml");
  const fs::path program_folder = fs::read_symlink("/proc/self/exe", error).parent_path();
  for (const char* folder : {MLA_SHAPES_FROM_BIN, "shapes"}) {  // installed, or in the build folder
    if (fs::exists(program_folder / folder / file, error))
      return (program_folder / folder / file).lexically_normal();
  }
  return given;
}

BenchOptions bench_options(const std::string& mode) {
  std::random_device entropy;
  return {.mode = kModes.parse(mode), .seed = mix(entropy(), entropy())};
}

std::shared_ptr<WrongCases> wrong_cases_beside(const std::string& database, const PoolOptions& pool) {
  return std::make_shared<WrongCases>(fs::path(database).parent_path() / "wrong", pool);
}

std::shared_ptr<const RoutingTable> given_table(const std::string& file) {
  return file.empty() ? nullptr : std::make_shared<RoutingTable>(read_table(file));
}

PoolOptions untimed_pool_options(const DeviceArguments& arguments) {
  PoolOptions options{.backend = arguments.backend,
                      .device_index = arguments.device,
                      .plugins = arguments.plugins,
                      .peers = arguments.peers};
  if (arguments.peers || std::ranges::any_of(arguments.plugins, is_python_file)) {
    if (arguments.backend == kEmulatorBackend) reject("Python kernels cannot run on {}", kEmulatorBackend);
    options.python = python_launch(arguments.python, "kernels");
  }
  return options;
}

PoolOptions pool_options(const DeviceArguments& arguments) {
  if (arguments.backend == kEmulatorBackend)
    reject("{} is an emulator, whose times mean nothing; use it with check", kEmulatorBackend);
  return untimed_pool_options(arguments);
}

DeviceDescription device_at_hand(const DeviceArguments& arguments) {
  return describe_device(choose_backend(pool_options(arguments).backend), arguments.device);
}

TableFilter run_filter(TableFilter given) {
  if (given.backend == "auto") given.backend.clear();
  return given;
}

LoadedTable load_table(const TableArguments& arguments) {
  if (!arguments.file.empty()) return {read_table(arguments.file), {}};
  const TableFilter filter = run_filter(arguments);
  const Store store(arguments.database, Store::Access::kRead);
  if (const auto latest = choose_series(latest_runs(store), filter, arguments.database)) {
    const Series& series = latest->run.series;
    LoadedTable loaded{current_table(store, series), unfinished_problems(store, series)};
    if (!loaded.table.routes().empty()) return loaded;
  }
  const bool narrowed = !(filter.label + filter.backend + filter.mode + filter.device).empty();
  reject("{}: it has no routes{}; finish `mla-tune --shapes FILE` first", arguments.database,
         narrowed ? " for that label, device, backend and mode" : "");
}

void check_destination(const std::string& database, const std::string& label) {
  if (label.empty() || database.empty()) reject("--label and --db cannot be empty; give a name");
  if (json_text(label).find("\xEF\xBF\xBD") != std::string::npos)
    reject("--label is not UTF-8 text; retype it");
  check_database_file(database);
}

void check_output(const std::string& out, const std::vector<std::string>& inputs) {
  std::error_code ignored;
  if (fs::is_directory(out, ignored)) reject("{}: that is a folder; give --out a file's name", out);
  if (is_sqlite_file(out))
    reject("{}: that is a database, which would be replaced; choose another --out", out);
  for (const std::string& input : inputs) {
    if (fs::equivalent(out, input, ignored))
      reject("{}: that is an input, which would be replaced; choose another --out", out);
  }
  if (const fs::path folder = fs::path(out).parent_path();
      !folder.empty() && !fs::is_directory(folder, ignored))
    reject("{}: cannot write: there is no folder {}; make it first", out, folder.string());
}

void write_output(const std::string& out, const std::string& text, const std::string& what) {
  if (out.empty() || out == "-") return print_verbatim(text);
  replace_file(out, text);
  note(fmt::format("wrote {} to {}", what, out));
}

int run_main(int count, char** values, const std::function<ExitCode(std::vector<std::string> words)>& body) {
  std::vector<std::string> words(values + 1, values + count);
  if (words.size() == 1 && words[0] == kWorkerArgument) return serve_as_worker(entry_requests());

  // The next file or socket would take a closed stream's number, and be sent the progress lines.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) static_cast<void>(open("/dev/null", O_RDWR));
  }
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));  // A closed pipe must not end a sweep.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));  // A file size limit should be an error like a full disk.
  try {
    return body(std::move(words));
  } catch (const Interrupted&) {
    note("interrupted; finished trials are kept");
    return kInterrupted;
  } catch (const Error& error) {
    complain(error.what());
    return error.status() == MLA_ERROR_INVALID_ARGUMENT ? kBadInput : kMachineFailed;
  } catch (const std::exception& error) {
    complain(error.what());
    return kMachineFailed;
  }
}

}  // namespace mla::cli
