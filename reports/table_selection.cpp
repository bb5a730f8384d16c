#include "reports/table_selection.hpp"

#include "store/series.hpp"

namespace mla {

std::vector<std::string> options_that_select(const Store& store, const Series& series) {
  std::vector<std::string> words;
  if (series.label != kDefaultLabel) words = {"--label", series.label};
  if (series.mode != Mode::kGraph) words.insert(words.end(), {"--mode", kModes.of(series.mode)});
  const std::string fingerprint = series.device.fingerprint();
  const auto is_on_another_device = [&](const RunRecord& record) {
    return record.run.series.label == series.label && record.run.series.device.fingerprint() != fingerprint;
  };
  if (std::ranges::any_of(latest_runs(store), is_on_another_device))
    words.insert(words.end(), {"--device", fingerprint});
  return words;
}

std::vector<std::string> table_export_words(const Store& store, const Series& series,
                                            const std::vector<std::string>& database_options) {
  std::vector<std::string> words{"export", "--format", "json", "--out", "routes.json"};
  std::ranges::copy(database_options, std::back_inserter(words));
  std::ranges::copy(options_that_select(store, series), std::back_inserter(words));
  return words;
}

}  // namespace mla
