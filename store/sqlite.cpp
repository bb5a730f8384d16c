#include "store/sqlite.hpp"

#include <sqlite3.h>

#include "base/error.hpp"

namespace mla {
namespace {

// Null where the fault is the file's and not the machine's.
const char* mend_for(int extended_code) {
  constexpr int kPrimaryBits = 0xFF;
  if (extended_code == SQLITE_IOERR_LOCK || extended_code == SQLITE_IOERR_RDLOCK ||
      extended_code == SQLITE_IOERR_SHMLOCK || extended_code == SQLITE_IOERR_SHMMAP)
    return "its file system may lack locks, so put --db on a local disk";
  switch (extended_code & kPrimaryBits) {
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

bool Cell::is_null() const { return type == SQLITE_NULL; }

// Absolute, so that no name means something special (":memory:", "file:").
Connection::Connection(const std::filesystem::path& path, bool create)
    : Connection(path, std::filesystem::absolute(path).c_str(), create) {}

Connection Connection::in_memory() { return {"memory", ":memory:", true}; }

Connection::Connection(std::filesystem::path path, const char* name, bool create)
    : path_(std::move(path)), handle_(nullptr, sqlite3_close) {
  constexpr int kLockPatienceMs = 30000;
  sqlite3* handle = nullptr;
  // A protected file opens read-only.
  const int code =
      sqlite3_open_v2(name, &handle, SQLITE_OPEN_READWRITE | (create ? SQLITE_OPEN_CREATE : 0), nullptr);
  handle_.reset(handle);
  if (code != SQLITE_OK) fail_with_last_error();
  sqlite3_busy_timeout(handle, kLockPatienceMs);
}

void Connection::execute(const std::string& sql) const {
  if (!try_execute(sql.c_str())) fail_with_last_error();
}

bool Connection::try_execute(const char* sql) const noexcept {
  return sqlite3_exec(handle(), sql, nullptr, nullptr, nullptr) == SQLITE_OK;
}

int64_t Connection::last_row_id() const { return sqlite3_last_insert_rowid(handle()); }

void Connection::check_pages() const {
  Statement verdict(*this, "PRAGMA quick_check(1)");
  if (verdict.step() && verdict.text(0) != "ok") fail_as_damaged("its pages do not add up");
}

Connection Connection::copy_to_memory() const {
  Connection copy(path_, ":memory:", true);
  sqlite3_backup* backup = sqlite3_backup_init(copy.handle(), "main", handle(), "main");
  if (backup != nullptr) sqlite3_backup_step(backup, -1);
  if (backup == nullptr || sqlite3_backup_finish(backup) != SQLITE_OK) copy.fail_with_last_error();
  return copy;
}

void Connection::fail_with_last_error() const {
  const char* mend = mend_for(sqlite3_extended_errcode(handle()));
  if (mend == nullptr) fail_as_damaged(sqlite3_errmsg(handle()));
  throw DatabaseError(MLA_ERROR_IO,
                      fmt::format("{}: {}; {}", path_.string(), sqlite3_errmsg(handle()), mend));
}

void Connection::fail_as_damaged(const std::string& symptom) const {
  throw DatabaseError(
      MLA_ERROR_INVALID_ARGUMENT,
      fmt::format("{}: {}; it is damaged, so restore it, try sqlite3's .recover, or choose another --db",
                  path_.string(), symptom));
}

Statement::Statement(const Connection& connection, const std::string& sql)
    : connection_(connection), handle_(nullptr, sqlite3_finalize) {
  sqlite3_stmt* handle = nullptr;
  check(sqlite3_prepare_v2(connection.handle(), sql.c_str(), -1, &handle, nullptr));
  handle_.reset(handle);
}

void Statement::check(int code) const {
  if (code != SQLITE_OK) connection_.fail_with_last_error();
}

void Statement::reset() { sqlite3_reset(handle_.get()); }

void Statement::bind_integer(int index, int64_t value) {
  check(sqlite3_bind_int64(handle_.get(), index, value));
}

void Statement::bind_one(int index, const std::string& value) {
  check(sqlite3_bind_text64(handle_.get(), index, value.data(), value.size(), SQLITE_TRANSIENT, SQLITE_UTF8));
}

void Statement::bind_one(int index, std::optional<double> value) {
  check(value ? sqlite3_bind_double(handle_.get(), index, *value) : sqlite3_bind_null(handle_.get(), index));
}

Statement& Statement::bind_cells(const std::vector<Cell>& cells) {
  reset();
  int index = 0;
  for (const Cell& cell : cells) {
    ++index;
    if (cell.type == SQLITE_INTEGER) {
      bind_integer(index, cell.integer);
    } else if (cell.type == SQLITE_TEXT) {
      bind_one(index, cell.bytes);
    } else if (cell.type == SQLITE_BLOB) {
      check(
          sqlite3_bind_blob64(handle_.get(), index, cell.bytes.data(), cell.bytes.size(), SQLITE_TRANSIENT));
    } else {
      bind_one(index, cell.is_null() ? std::nullopt : std::optional(cell.real));
    }
  }
  return *this;
}

bool Statement::step() {
  const int code = sqlite3_step(handle_.get());
  if (code != SQLITE_ROW && code != SQLITE_DONE) connection_.fail_with_last_error();
  return code == SQLITE_ROW;
}

int64_t Statement::integer(int column) const { return sqlite3_column_int64(handle_.get(), column); }

std::optional<double> Statement::real(int column) const {
  if (sqlite3_column_type(handle_.get(), column) == SQLITE_NULL) return std::nullopt;
  return sqlite3_column_double(handle_.get(), column);
}

std::string Statement::text(int column) const {
  const auto* bytes = reinterpret_cast<const char*>(sqlite3_column_text(handle_.get(), column));
  if (bytes == nullptr && sqlite3_errcode(connection_.handle()) == SQLITE_NOMEM)
    connection_.fail_with_last_error();
  return bytes == nullptr ? std::string() : std::string(bytes, sqlite3_column_bytes(handle_.get(), column));
}

Cell Statement::cell(int column) const {
  Cell value{.type = sqlite3_column_type(handle_.get(), column)};
  if (value.type == SQLITE_INTEGER) value.integer = integer(column);
  if (value.type == SQLITE_FLOAT) value.real = sqlite3_column_double(handle_.get(), column);
  if (value.type == SQLITE_TEXT || value.type == SQLITE_BLOB) value.bytes = text(column);
  return value;
}

}  // namespace mla
