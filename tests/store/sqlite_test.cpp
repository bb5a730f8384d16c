#include "store/sqlite.hpp"

#include <gtest/gtest.h>
#include <sqlite3.h>

namespace mla {
namespace {

// SQLite returns a null pointer for both. It needs memory to give a number as text.
TEST(Sqlite, RunningOutOfMemoryIsNotReadAsAnEmptyValue) {
  const Connection connection = Connection::in_memory();
  Statement row(connection, "SELECT NULL, 1.5");
  ASSERT_TRUE(row.step());
  const int64_t earlier_limit = sqlite3_hard_heap_limit64(1);
  EXPECT_EQ(row.text(0), "");
  EXPECT_THROW(row.text(1), DatabaseError);
  sqlite3_hard_heap_limit64(earlier_limit);
}

}  // namespace
}  // namespace mla
