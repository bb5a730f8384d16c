// A thin layer over SQLite: ownership, binding, and errors that say what to do.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"

struct sqlite3;
struct sqlite3_stmt;

namespace mla {

// Its message names the file and the mend.
class DatabaseError : public Error {
 public:
  using Error::Error;
};

// A value of any of SQLite's types.
struct Cell {
  int type = 0;
  int64_t integer = 0;
  double real = 0;
  std::string bytes;

  bool is_null() const;
};

class Connection {
 public:
  Connection(const std::filesystem::path& path, bool create);
  static Connection in_memory();

  void execute(const std::string& sql) const;
  bool try_execute(const char* sql) const noexcept;
  int64_t last_row_id() const;
  void check_pages() const;
  Connection copy_to_memory() const;

  sqlite3* handle() const { return handle_.get(); }
  const std::filesystem::path& path() const { return path_; }
  [[noreturn]] void fail_with_last_error() const;
  [[noreturn]] void fail_as_damaged(const std::string& symptom) const;

 private:
  Connection(std::filesystem::path path, const char* name, bool create);

  std::filesystem::path path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

class Statement {
 public:
  Statement(const Connection& connection, const std::string& sql);

  // Starts over with these values for the statement's parameters, in order.
  template <typename... Values>
  Statement& bind(const Values&... values) {
    reset();
    int index = 0;
    (bind_one(++index, values), ...);
    return *this;
  }

  Statement& bind_cells(const std::vector<Cell>& cells);

  bool step();  // false after the last row

  int64_t integer(int column) const;
  std::optional<double> real(int column) const;
  std::string text(int column) const;
  Cell cell(int column) const;

 private:
  void reset();
  void check(int code) const;
  void bind_integer(int index, int64_t value);
  void bind_one(int index, const std::string& value);
  void bind_one(int index, std::optional<double> value);

  template <std::integral Integer>
  void bind_one(int index, Integer value) {
    bind_integer(index, static_cast<int64_t>(value));
  }

  const Connection& connection_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
};

// Takes the write lock at once, and rolls back unless it is committed.
class Transaction {
 public:
  explicit Transaction(const Connection& connection) : connection_(connection) {
    connection.execute("BEGIN IMMEDIATE");
  }
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction() {
    if (!committed_) connection_.try_execute("ROLLBACK");
  }

  void commit() {
    connection_.execute("COMMIT");
    committed_ = true;
  }

 private:
  const Connection& connection_;
  bool committed_ = false;
};

}  // namespace mla
