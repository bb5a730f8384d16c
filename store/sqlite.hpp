// SQLiteCpp, with errors that name the file and the mend.
#pragma once

#include <SQLiteCpp/Database.h>
#include <SQLiteCpp/Transaction.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "base/error.hpp"

namespace mla {

class DatabaseError : public Error {
 public:
  using Error::Error;
};

class Connection {
 public:
  Connection(const std::filesystem::path& path, bool create);
  static Connection in_memory() { return {"memory", ":memory:", true}; }

  // Runs calls of SQLiteCpp, and turns what they throw into a DatabaseError.
  template <typename Calls>
  auto checked(Calls&& calls) const {
    try {
      return calls();
    } catch (const SQLite::Exception& error) {
      fail_with(error);
    }
  }

  // Takes the write lock at once, and rolls back if `body` throws.
  void transact(const std::function<void()>& body) const {
    checked([&] {
      SQLite::Transaction transaction(*database_, SQLite::TransactionBehavior::IMMEDIATE);
      body();
      transaction.commit();
    });
  }

  void execute(const std::string& sql) const {
    checked([&] { database_->exec(sql); });
  }
  int64_t last_row_id() const { return database_->getLastInsertRowid(); }
  void check_pages() const;
  Connection copy_to_memory() const;

  SQLite::Database& database() const { return *database_; }
  const std::filesystem::path& path() const { return path_; }
  [[noreturn]] void fail_with(const SQLite::Exception& error) const;
  [[noreturn]] void fail_as_damaged(const std::string& symptom) const;

 private:
  Connection(std::filesystem::path path, const char* name, bool create);

  std::filesystem::path path_;
  std::unique_ptr<SQLite::Database> database_;
};

// A value of any type that the tables hold. An empty optional is NULL.
using Cell = std::variant<int64_t, std::optional<double>, std::string>;

class Statement {
 public:
  Statement(const Connection& connection, const std::string& sql)
      : connection_(connection),
        statement_(connection.checked([&] { return SQLite::Statement(connection.database(), sql); })) {}

  // These start over, with the values for the statement's parameters in order.
  Statement& bind_cells(const std::vector<Cell>& cells);
  template <typename... Values>
  Statement& bind(const Values&... values) {
    return bind_cells({cell_of(values)...});
  }

  // Returns false after the last row.
  bool step() {
    return connection_.checked([&] { return statement_.executeStep(); });
  }

  int64_t integer(int column) const { return statement_.getColumn(column).getInt64(); }
  std::optional<double> real(int column) const;
  std::string text(int column) const;
  Cell cell(int column) const;

 private:
  static Cell cell_of(Cell value) { return value; }
  static Cell cell_of(std::integral auto value) { return static_cast<int64_t>(value); }

  const Connection& connection_;
  SQLite::Statement statement_;
};

}  // namespace mla
