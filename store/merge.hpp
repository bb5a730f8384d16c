// Joining databases. It follows the schema's own foreign keys, so a new table needs no code here, provided
// that its rows never change and refer to other rows only by an INTEGER PRIMARY KEY.
#pragma once

#include "store/store.hpp"

namespace mla {

using RowCounts = std::map<std::string, size_t>;  // by table

// By the start of their last runs, so that the order of the arguments does not matter, and without the
// target.
std::vector<std::filesystem::path> in_merge_order(const std::filesystem::path& target,
                                                  const std::vector<std::filesystem::path>& sources);

// Adds the rows that `target` lacks, all of them or none, and returns how many. Routes are left to be
// refitted.
RowCounts merge_rows(const Store& target, const std::vector<std::filesystem::path>& sources);

// Rejects a database with damaged pages, or with rows that refer to nothing.
void check_integrity(const Store& store);

}  // namespace mla
