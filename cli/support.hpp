// What several commands need.
#pragma once

#include "cli/shared_options.hpp"
#include "harness/worker_bench.hpp"
#include "store/store.hpp"

namespace mla::cli {

// Results go to standard output, and everything else to standard error.
void print(const std::string& text);           // for people: see base/terminal.hpp
void print_verbatim(const std::string& text);  // for programs
void print_json(const Json& value);
void note(const std::string& text);
// Why the command fails. In a log it stays one line, which is how editors and scripts read `file:line:
// cause`.
void complain(const std::string& text);

// "90", "90s", "500ms", "5m" or "1.5h".
double seconds_from_text(const std::string& option, const std::string& text);

// A positive count, which may be written like 64k.
int32_t count_option(const std::string& option, const std::string& text, int32_t most);
int32_t count_option_or(const std::string& option, const std::string& text, int32_t if_not_given);

// The path itself if it exists, and otherwise the shipped suite of that name.
std::filesystem::path locate_shapes(const std::string& name);

// With a new seed each time.
BenchOptions bench_options(const std::string& mode);

// In the folder `wrong` beside the database.
std::shared_ptr<WrongCases> wrong_cases_beside(const std::string& database, const PoolOptions& pool);

// Null where no file is given.
std::shared_ptr<const RoutingTable> given_table(const std::string& file);

PoolOptions pool_options(const DeviceArguments& arguments);
// For a command that takes no times, and so may use the emulator.
PoolOptions untimed_pool_options(const DeviceArguments& arguments);

// The device that a sweep with these arguments would run on. It is not opened.
DeviceDescription device_at_hand(const DeviceArguments& arguments);

TableFilter run_filter(TableFilter given);  // with `--backend auto` as any backend

struct LoadedTable {
  RoutingTable table;
  std::vector<Problem> unfinished;  // of its label's suites
};
LoadedTable load_table(const TableArguments& arguments);

// Rejects a --db or a --label that trials cannot be stored under.
void check_destination(const std::string& database, const std::string& label);

// Rejects an --out that would replace a database or one of the inputs, or whose folder is missing.
void check_output(const std::string& out, const std::vector<std::string>& inputs);

// To standard output where `out` is empty or "-". Otherwise it notes what was written.
void write_output(const std::string& out, const std::string& text, const std::string& what);

// A program's main: serves as a worker if it is started as one, and turns what `body` throws into an exit
// code.
int run_main(int count, char** values, const std::function<ExitCode(std::vector<std::string> words)>& body);

}  // namespace mla::cli
