// A routing table as JSON: versioned, checksummed, in a stable order, one route a line.
#pragma once

#include <filesystem>
#include <string_view>

#include "dispatch/table.hpp"

namespace mla {

// Version 2 lets a route name its own build of its kernel, and version 3 a built-in kernel to run in its
// place. A table has the least version that holds it.
inline constexpr int kTableFormatVersion = 3;

// Rejects a table that is past the limits of parse_table.
std::string table_text(const RoutingTable& table);

// Rejects what is cut short, edited, inconsistent or from a later release. `source` names it in messages.
RoutingTable parse_table(std::string_view text, const std::string& source);
RoutingTable read_table(const std::filesystem::path& path);

// The text of each table in results/, from the build.
std::vector<std::string_view> shipped_tables();

}  // namespace mla
