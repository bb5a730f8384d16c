#include "store/sqlite.hpp"

#include <SQLiteCpp/Backup.h>
#include <sqlite3.h>

namespace mla {
namespace {

// Null where the fault is the file's and not the machine's.
const char* mend_for(const SQLite::Exception& error) {
  const int extended_code = error.getExtendedErrorCode();
  if (extended_code == SQLITE_IOERR_LOCK || extended_code == SQLITE_IOERR_RDLOCK ||
      extended_code == SQLITE_IOERR_SHMLOCK || extended_code == SQLITE_IOERR_SHMMAP)
    return "its file system may lack locks, so put --db on a local disk";
  switch (error.getErrorCode()) {
    case SQLITE_BUSY:
    case SQLITE_LOCKED:
    case SQLITE_PROTOCOL:
      return "end the process that holds it, or choose another --db";
    case SQLITE_FULL:
    case SQLITE_IOERR:
      return "free some space and run again, and finished trials are kept";
    case SQLITE_READONLY:
    case SQLITE_CANTOPEN:
    case SQLITE_PERM:
      return "the file and its folder must be writable, or choose another --db";
    case SQLITE_NOMEM:
      return "free some memory and run again, and finished trials are kept";
    case SQLITE_TOOBIG:
      return "split the suite";
    default:
      return nullptr;
  }
}

}  // namespace

// Absolute, so that no name means something special (":memory:", "file:").
Connection::Connection(const std::filesystem::path& path, bool create)
    : Connection(path, std::filesystem::absolute(path).c_str(), create) {}

// A protected file opens read-only.
Connection::Connection(std::filesystem::path path, const char* name, bool create) : path_(std::move(path)) {
  constexpr int kLockPatienceMs = 30000;
  const int flags = SQLITE_OPEN_READWRITE | (create ? SQLITE_OPEN_CREATE : 0);
  checked([&] { database_ = std::make_unique<SQLite::Database>(name, flags, kLockPatienceMs); });
}

void Connection::check_pages() const {
  Statement verdict(*this, "PRAGMA quick_check(1)");
  if (verdict.step() && verdict.text(0) != "ok") fail_as_damaged("its pages do not add up");
}

Connection Connection::copy_to_memory() const {
  Connection copy(path_, ":memory:", true);
  const int code = checked([&] { return SQLite::Backup(*copy.database_, *database_).executeStep(); });
  if (code != SQLITE_DONE) fail_with({sqlite3_errstr(code), code});  // It does not throw for a locked file.
  return copy;
}

void Connection::fail_with(const SQLite::Exception& error) const {
  const char* mend = mend_for(error);
  if (mend == nullptr) fail_as_damaged(error.what());
  throw DatabaseError(MLA_ERROR_IO, fmt::format("{}: {}; {}", path_.string(), error.what(), mend));
}

void Connection::fail_as_damaged(const std::string& symptom) const {
  throw DatabaseError(
      MLA_ERROR_INVALID_ARGUMENT,
      fmt::format("{}: {}; it is damaged, so restore it, try sqlite3's .recover, or choose another --db",
                  path_.string(), symptom));
}

Statement& Statement::bind_cells(const std::vector<Cell>& cells) {
  statement_.tryReset();
  connection_.checked([&] {
    for (int index = 1; const Cell& cell : cells) {
      if (const auto* whole = std::get_if<int64_t>(&cell)) statement_.bind(index, *whole);
      if (const auto* words = std::get_if<std::string>(&cell)) statement_.bind(index, *words);
      if (const auto* number = std::get_if<std::optional<double>>(&cell))
        *number ? statement_.bind(index, **number) : statement_.bind(index);
      ++index;
    }
  });
  return *this;
}

std::optional<double> Statement::real(int column) const {
  const SQLite::Column value = statement_.getColumn(column);
  return value.isNull() ? std::nullopt : std::optional(value.getDouble());
}

std::string Statement::text(int column) const {
  std::string value = statement_.getColumn(column).getString();
  if (value.empty() && connection_.database().getErrorCode() == SQLITE_NOMEM)
    connection_.fail_with({connection_.database().getHandle(), SQLITE_NOMEM});
  return value;
}

Cell Statement::cell(int column) const {
  const int type = statement_.getColumn(column).getType();
  if (type == SQLITE_INTEGER) return integer(column);
  return type == SQLITE_FLOAT || type == SQLITE_NULL ? Cell(real(column)) : Cell(text(column));
}

}  // namespace mla
