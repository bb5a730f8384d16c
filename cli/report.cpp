#include "cli/commands.hpp"
#include "cli/next_step.hpp"
#include "reports/page/page.hpp"

namespace mla::cli {
namespace {

struct ReportArguments : TableArguments {
  std::string out;

  void declare(Options& options) {
    options.add("--out", out, "The HTML file to write; by default standard output");
    options.add("--db", database, "The database").showing_default();
    options.add("--label", label,
                fmt::format("Only this label; by default the latest {}", kMostReportedSeries));
    options.add("--device", device, "Only devices whose name contains this");
    add_mode(options, mode, "Only this timing mode");
    add_backend(options, backend, "Only this backend's results");
  }
};

ExitCode run_report(const ReportArguments& arguments, const Invocation& invocation) {
  check_output(arguments.out, {arguments.database});
  const TableFilter filter = run_filter(arguments);
  const Json data = page_data(Store(arguments.database, Store::Access::kRead), filter,
                              database_options(arguments.database));
  const Json& leaderboard = data.at("leaderboard");
  const bool has_entries = !leaderboard.at("boards").empty() || !leaderboard.at("rejected").empty();
  if (data.at("series").empty() && (!has_entries || !filter.label.empty())) {
    reject(
        "{}: it has no results for that label, device, backend and mode; run `mla-tune --shapes FILE` first",
        arguments.database);
  }
  const std::string page = page_html(data);
  if (invocation.json && (arguments.out.empty() || arguments.out == "-"))
    reject("the page and --json would share standard output; give --out FILE.html");
  write_output(arguments.out, page, "the report");
  if (invocation.json)
    print_json({{"out", arguments.out}, {"bytes", page.size()}, {"runs", data.at("runs").size()}});
  return kDone;
}

}  // namespace

Command report_command() {
  return {"report", "Write one offline page: what to run, what it gains, and the charts",
          "report --out report.html", run_report};
}

}  // namespace mla::cli
