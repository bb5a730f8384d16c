// Times of two builds of a kernel, or of two drivers, do not make one table.
#pragma once

#include <filesystem>
#include <vector>

namespace mla {

// Rejects a merge whose parts were last measured with different ones, and names both. The parts of a table
// are the shards of one sweep, or else the sources. A shard replaces the same shard of the target or of an
// earlier source.
void check_provenance(const std::filesystem::path& target, const std::vector<std::filesystem::path>& sources);

}  // namespace mla
