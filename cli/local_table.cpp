#include "cli/local_table.hpp"

#include "cli/shared_options.hpp"
#include "tuning/stored_fit.hpp"

namespace mla::cli {

std::shared_ptr<const RoutingTable> local_table(const std::string& database, const std::string& label,
                                                const DeviceDescription& device) {
  std::error_code ignored;
  if (database != kDefaultDatabase || std::filesystem::exists(database, ignored)) {
    const Store store(database, Store::Access::kRead);
    std::vector<RunRecord> latest = latest_runs(store);
    const auto is_own = [&](const RunRecord& record) {
      return record.run.series.device.fingerprint() == device.fingerprint();
    };
    const bool has_own = std::ranges::any_of(latest, is_own);
    std::erase_if(latest, [&](const RunRecord& record) {
      return has_own ? !is_own(record) : !record.run.series.device.stands_for(device);
    });
    if (const auto chosen = choose_series(latest, {.label = label}, database)) {
      auto table = std::make_shared<const RoutingTable>(current_table(store, chosen->run.series));
      if (!table->routes().empty()) return table;
    }
  }
  if (!label.empty()) reject("{}: it has no routes for the label '{}' on {}", database, label, device.name);
  return nullptr;
}

}  // namespace mla::cli
