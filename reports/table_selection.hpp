// For the commands that a tune and the report tell the user to type.
#pragma once

#include "store/store.hpp"

namespace mla {

// The options with which `export` and `route` find this series in its database. Often there are none.
std::vector<std::string> options_that_select(const Store& store, const Series& series);

// What follows the program's name in the command that writes this series' table to routes.json.
std::vector<std::string> table_export_words(const Store& store, const Series& series,
                                            const std::vector<std::string>& database_options);

}  // namespace mla
