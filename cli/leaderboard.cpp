#include "leaderboard/boards.hpp"

#include "cli/commands.hpp"

namespace mla::cli {
namespace {

struct LeaderboardArguments {
  std::string database = kDefaultDatabase;
  BoardFilter filter;
  std::string format = "table";
  bool history = false;

  void declare(Options& options) {
    options.add("--db", database, "The database").showing_default();
    options.add("--suite", filter.suite, "Only the suite of this name");
    options.add("--device", filter.series.device, "Only devices whose name contains this");
    add_backend(options, filter.series.backend, "Only this backend's boards");
    options.add("--kv-format", filter.kv_format, "Only this cache format, or mixed");
    options.add("--precision", filter.precision, "Only this precision").one_of({"exact", "fast"});
    add_mode(options, filter.series.mode, "Only this timing mode");
    options.add("--label", filter.series.label, "Whose tuning the built-in rows show; by default the latest");
    options.add("--format", format, "The form of the boards")
        .one_of({"table", "markdown", "json"})
        .showing_default();
    options.flag("--history", history, "Also list each entry's earlier versions");
  }
};

ExitCode run_leaderboard(const LeaderboardArguments& arguments, const Invocation& invocation) {
  BoardFilter filter = arguments.filter;
  filter.series = run_filter(filter.series);
  filter.kv_format = canonical_value(filter.kv_format);
  if (!filter.kv_format.empty() && filter.kv_format != kMixedFormat) kKvFormats.parse(filter.kv_format);
  const Leaderboard leaderboard = build_leaderboard(Store(arguments.database, Store::Access::kRead), filter);
  if (invocation.json || arguments.format == "json") {
    print_json(leaderboard_json(leaderboard));
  } else {
    const bool markdown = arguments.format == "markdown";
    (markdown ? print_verbatim : print)(leaderboard_text(leaderboard, {markdown, arguments.history}));
  }
  if (leaderboard.boards.empty() && leaderboard.rejected.empty())
    note("nothing to rank; `mla-tune submit FILE --shapes FILE` adds an entry");
  return kDone;
}

}  // namespace

Command leaderboard_command() {
  return {"leaderboard", "Rank submitted entries, the built-in kernels and the tuned table",
          "leaderboard --suite h100 --kv-format fp8", run_leaderboard};
}

}  // namespace mla::cli
