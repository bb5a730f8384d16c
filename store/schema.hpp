#pragma once

#include "store/sqlite.hpp"

namespace mla {

// PRAGMA user_version.
inline constexpr int kDatabaseFormatVersion = 3;

// These two open the file beside SQLite, and closing it drops all of the process's locks on it. So neither
// may be called while a connection to that file is open.
bool is_sqlite_file(const std::filesystem::path& path);

// Rejects a file that is another program's or a later release's. It only reads the header, so a refusal
// leaves the disk as it was. Returns false if there is no database there yet.
bool check_database_file(const std::filesystem::path& path);

bool is_up_to_date(const Connection& connection);

// Rejects a database in which a later release has stored a field of its own.
void check_fields_are_known(const Connection& connection);

// Brings a new or older database and its views to the current format, in one transaction.
void migrate(const Connection& connection);

}  // namespace mla
