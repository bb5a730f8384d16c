#include "base/files.hpp"
#include "base/terminal.hpp"
#include "cli/commands.hpp"
#include "cli/progress_line.hpp"
#include "harness/worker/interrupt.hpp"
#include "regression/forms.hpp"
#include "regression/worker_build.hpp"

namespace mla::cli {
namespace {

struct CompareArguments : DeviceArguments {
  std::string base;
  std::string fresh;
  std::string label;
  std::string base_label;
  std::string new_label;
  std::string device_name;
  std::string mode;
  double threshold_percent = 100 * CompareOptions().threshold;
  bool accept_inconclusive = false;
  std::string format;
  std::vector<std::string> outs;

  bool paired = false;
  SuiteArguments suite;
  std::string table;
  std::string base_table;
  std::vector<std::string> kernels;
  int rounds = PairedOptions().most_rounds;

  void declare(Options& options) {
    options.add("base", base, "A database or a baseline; with --paired, an mla-tune or a plugin").required();
    options.add("new", fresh, "The same for the new side; leave it out to compare two labels of the base");
    options.add_number("--threshold", threshold_percent, 0, 1000, "The least change that counts, in percent");
    options.flag("--accept-inconclusive", accept_inconclusive,
                 "Exit 0, and not 4, where nothing failed but some verdict is inconclusive");
    options.add("--format", format, "The form of the verdicts; by default a table, or that of --out")
        .one_of({"table", "markdown", "json", "junit"});
    options.add("--out", outs, "Write them to this .md, .xml, .json or .txt file; may be repeated");
    options.add("--label", label, "Take this label on both sides; by default `default`, or the only one");
    options.add("--base-label", base_label, "Take this label on the base side");
    options.add("--new-label", new_label, "Take this label on the new side");
    options.add("--device", device_name, "Take the runs of the device whose name contains this");
    add_mode(options, mode, "Take this timing mode's runs; with --paired, time in it");
    options.flag("--paired", paired,
                 "Time two builds now, turn about, for a noisy machine; by default on `ci`");
    add_suite_options(options, suite);
    options.add("--table", table, "With --paired: time this table's routes; by default libmla's");
    options.add("--base-table", base_table, "With --paired: another table for the base side");
    options.add_number("--rounds", rounds, 2, 1024, "With --paired: the most rounds that a problem gets");
    add_kernel_filter(options, kernels);
    add_device_options(options, *this);
  }
};

Comparison compare_stored(const CompareArguments& arguments) {
  if (arguments.suite.is_given() || !(arguments.table + arguments.base_table).empty() ||
      !arguments.kernels.empty() || !arguments.plugins.empty())
    reject(
        "--shapes and the other options for shapes, --table, --base-table, --kernel and --plugin say what to "
        "time; add --paired, or drop them");
  if (arguments.fresh.empty() && arguments.base_label.empty())
    reject("compare needs two sides; give a second file, or --base-label and --new-label");
  const auto filter = [&](const std::string& label) {
    return run_filter({.label = label.empty() ? arguments.label : label,
                       .backend = arguments.backend,
                       .mode = arguments.mode,
                       .device = arguments.device_name});
  };
  const auto read_base = [&](const Recording* partner) {
    return read_side(arguments.base, filter(arguments.base_label), partner);
  };
  // Within one file the base's label is given, and the new side is then another.
  const bool one_file = arguments.fresh.empty();
  Recording base = one_file ? read_base(nullptr) : Recording{};
  Recording fresh = read_side(one_file ? arguments.base : arguments.fresh, filter(arguments.new_label),
                              one_file ? &base : nullptr);
  if (!one_file) base = read_base(&fresh);
  return compare(std::move(base), std::move(fresh), {.threshold = arguments.threshold_percent / 100});
}

Comparison compare_builds(const CompareArguments& arguments) {
  if (arguments.fresh.empty()) reject("--paired needs two builds; give the new one after the base");
  if (!(arguments.label + arguments.base_label + arguments.new_label + arguments.device_name).empty())
    reject("labels and --device choose among stored runs, and --paired stores none; drop them");
  SuiteArguments wanted = arguments.suite;
  if (!wanted.has_source() && !(wanted.has("batch") && wanted.has("kv_len")))
    wanted.shapes = "shapes/ci.yaml";
  const Suite suite = load_suite(wanted);
  const BenchOptions bench = bench_options(arguments.mode.empty() ? "graph" : arguments.mode);
  const PoolOptions pool = pool_options(arguments);
  const std::string& base_table = arguments.base_table.empty() ? arguments.table : arguments.base_table;
  const BuildOptions base_options{pool, bench, arguments.kernels, given_table(base_table)};
  const BuildOptions new_options{pool, bench, arguments.kernels, given_table(arguments.table)};

  catch_interrupts();
  WorkerBuild base(arguments.base, suite, base_options);
  WorkerBuild fresh(arguments.fresh, suite, new_options);
  std::vector<KernelInfo> kernels = base.kernels();
  std::ranges::copy(fresh.kernels(), std::back_inserter(kernels));
  check_kernel_choices(suite, kernels);
  for (const std::string& pattern : arguments.kernels) check_kernel_pattern(pattern, "--kernel", kernels);
  if (base_options.table) base.check_table(base_table);
  if (new_options.table) fresh.check_table(arguments.table);

  ProgressLine progress;
  return compare_paired(base, fresh, problems_of(suite.tasks),
                        {.threshold = arguments.threshold_percent / 100,
                         .most_rounds = arguments.rounds,
                         .progress = [&](const auto&... state) { progress.show(state...); }});
}

std::string format_of_file(const std::filesystem::path& file) {
  const std::filesystem::path extension = file.extension();
  return extension == ".md"     ? "markdown"
         : extension == ".xml"  ? "junit"
         : extension == ".json" ? "json"
                                : "table";
}

std::string render(const Comparison& comparison, const std::string& format, const Screen& screen = {}) {
  if (format == "json") return json_text(comparison_json(comparison), 2) + '\n';
  if (format == "markdown") return comparison_markdown(comparison);
  return format == "junit" ? comparison_junit(comparison)
                           : laid_out(comparison_table(comparison, screen.columns), screen);
}

ExitCode run_compare(const CompareArguments& arguments, const Invocation& invocation) {
  for (const std::string& out : arguments.outs) {
    check_output(out, {arguments.base, arguments.fresh, arguments.table, arguments.base_table,
                       arguments.suite.shapes, arguments.suite.model});
  }
  Comparison comparison = arguments.paired ? compare_builds(arguments) : compare_stored(arguments);
  comparison.options.accept_inconclusive = arguments.accept_inconclusive;
  bool format_is_for_files = false;
  for (const std::string& out : arguments.outs) {
    if (out == "-") continue;
    replace_file(out, render(comparison, arguments.format.empty() ? format_of_file(out) : arguments.format));
    format_is_for_files = true;
  }
  const std::string format = invocation.json ? "json" : format_is_for_files ? "table" : arguments.format;
  print_verbatim(render(comparison, format, Screen::of(stdout)));
  return comparison.passed() ? kDone : comparison.failed() ? kVerdictFailed : kInconclusive;
}

}  // namespace

Command compare_command() {
  return {"compare", "Say for each problem whether it got faster, slower or wrong",
          "compare base.db new.db --threshold 3 --out verdicts.md", run_compare};
}

}  // namespace mla::cli
