// The HTML report: one file that needs no network. page.js draws it from the data that is embedded.
#pragma once

#include "store/store.hpp"

namespace mla {

// Labels beyond the latest of these appear only in the history, which keeps a CI database's page small.
inline constexpr size_t kMostReportedSeries = 12;

// `database_options` lead the commands that the page shows to the same database.
Json page_data(const Store& store, const TableFilter& filter,
               const std::vector<std::string>& database_options);
std::string page_html(const Json& data);

}  // namespace mla
