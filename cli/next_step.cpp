#include "cli/next_step.hpp"

#include <cerrno>

#include "base/escapes.hpp"
#include "base/terminal.hpp"
#include "cli/programs.hpp"
#include "cli/shared_options.hpp"
#include "reports/table_selection.hpp"

namespace mla::cli {
namespace {

// As the user's shell finds it: scripts/run.sh starts a program that is not in PATH.
std::string typed_program() {
  const std::filesystem::path started = program_invocation_name;
  std::error_code ignored;
  if (!started.has_parent_path() ||
      std::filesystem::equivalent(started, find_program(started.filename()), ignored))
    return started.filename();
  const std::filesystem::path below = started.lexically_relative(std::filesystem::current_path(ignored));
  if (below.empty() || *below.begin() == "..") return started;
  return below.has_parent_path() ? below : "." / below;
}

std::string step_to_type(const char* purpose, std::initializer_list<std::vector<std::string>> parts) {
  std::vector<std::string> words{typed_program()};
  for (const std::vector<std::string>& part : parts) words.insert(words.end(), part.begin(), part.end());
  return styled(Style::kHeading, purpose) + '\n' + command_line_text(shell_command(words));
}

}  // namespace

std::vector<std::string> database_options(const std::string& database) {
  if (database == kDefaultDatabase) return {};
  return {"--db", database};
}

std::string next_step_text(const TuneResult& result, const TuneOptions& options, const Store& store,
                           const std::string& database, const Invocation& invocation) {
  const TableOrigin& origin = result.table.origin();
  const std::vector<std::string> source = database_options(database);
  const Series tuned{origin.label, origin.device, origin.mode};
  const std::vector<std::string> series = options_that_select(store, tuned);
  const auto report = [&](const char* purpose) {
    return step_to_type(purpose, {{"report", "--out", "report.html"}, source, series});
  };
  if (!result.finished()) {
    std::vector<std::string> again = invocation.words;
    std::erase(again, "--fresh");
    return step_to_type("Next, measure the rest:", {again});
  }
  if (!result.passed()) return report("Next, look at what failed:");
  if (options.is_shard) {
    return step_to_type("Next, add this shard to the others:", {{"merge", "--db", "all.db", database}});
  }
  if (std::ranges::any_of(result.advice, [](const Advice& advice) { return advice.fastest() != nullptr; }))
    return "";
  if (result.table.routes().empty())
    return step_to_type("Nothing was routed. Next, see what the device offers:", {{"devices"}});
  if (options.only_routes_of) {
    return step_to_type("Next, keep these times for `compare`:",
                        {{"export", "--format", "baseline", "--out", "times.baseline"}, source, series});
  }
  return report("To see the charts:") +
         step_to_type("Next, write the table that an engine loads with MLA_TABLE=routes.json:",
                      {table_export_words(store, tuned, source)});
}

}  // namespace mla::cli
