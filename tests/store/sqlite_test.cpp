#include "store/sqlite.hpp"

#include <gtest/gtest.h>
#include <sqlite3.h>

namespace mla {
namespace {

// SQLite returns a null pointer for both. It needs memory to give a number as text.
TEST(Sqlite, RunningOutOfMemoryIsNotReadAsAnEmptyValue) {
  const Connection connection = Connection::in_memory();
  // Some builds would otherwise find the few bytes in a pool of their own.
  ASSERT_EQ(sqlite3_db_config(connection.database().getHandle(), SQLITE_DBCONFIG_LOOKASIDE, nullptr, 0, 0),
            SQLITE_OK);
  Statement row(connection, "SELECT NULL, 1.5");
  ASSERT_TRUE(row.step());
  const int64_t earlier_limit = sqlite3_hard_heap_limit64(1);
  EXPECT_EQ(row.text(0), "");
  EXPECT_THROW(row.text(1), DatabaseError);
  sqlite3_hard_heap_limit64(earlier_limit);
}

}  // namespace
}  // namespace mla
