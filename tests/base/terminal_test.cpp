#include "base/terminal.hpp"

#include <gtest/gtest.h>

#include "base/text_table.hpp"

namespace mla {
namespace {

TEST(Terminal, WideCharactersTakeTwoColumnsAndMarksNone) {
  EXPECT_EQ(columns_of("résumé"), 6);
  EXPECT_EQ(columns_of("基线 a"), 6);
  EXPECT_EQ(columns_of(styled(Style::kBad, "é")), 1);
  EXPECT_EQ(wrapped("基线基线基", 5), (std::vector<std::string>{"基线", "基线", "基"}));
}

TEST(Terminal, OnlyMarksBecomeEscapes) {
  const std::string text = styled(Style::kGood, "ok\033[2J") + " \033[2J\n";
  EXPECT_EQ(laid_out(text), "ok [2J  [2J\n");
  EXPECT_EQ(laid_out(text, {.has_colour = true}), "\033[32mok [2J\033[0m  [2J\n");
}

TEST(Terminal, ProseHangsAndKeepsPathsAndQuotedCommandsWhole) {
  const Screen narrow{.columns = 24};
  EXPECT_EQ(laid_out("  tile  tokens that are decoded at once\n", narrow),
            "  tile  tokens that are\n        decoded at once\n");
  EXPECT_EQ(laid_out("first finish `mla-tune tune`", narrow), "first finish\n  `mla-tune tune`");
  EXPECT_EQ(laid_out("wrote /a/path/that/is/wider/than/a/line now", narrow),
            "wrote\n  /a/path/that/is/wider/than/a/line\n  now");
  EXPECT_EQ(laid_out("it was wrong on 32 x 8192", narrow), "it was wrong on\n  32 x 8192");
  EXPECT_EQ(laid_out(std::string(30, 'x'), narrow), std::string(24, 'x') + "\n  xxxxxx");
}

TEST(Terminal, ACommandBreaksOnlyWhereAShellAllows) {
  EXPECT_EQ(laid_out("Replay it: mla-tune check 'Ada'\\''s case one' --kernel mine", {.columns = 34}),
            "Replay it:\n    mla-tune check \\\n      'Ada'\\''s case one' \\\n      --kernel mine");
}

TEST(TextTable, WrapsHeadingsAndThenText) {
  TextTable table({"name", ">time in us"});
  table.add({"a kernel with a name that goes on and on", "1.5"});
  EXPECT_EQ(laid_out(table.text(52)),
            "name                                      time in us\n"
            "a kernel with a name that goes on and on         1.5\n");
  EXPECT_EQ(laid_out(table.text(33)),
            "                             time\n"
            "name                        in us\n"
            "a kernel with a name that     1.5\n"
            "goes on and on\n");
}

TEST(TextTable, FiguresGoOnInABlockThatRepeatsTheKey) {
  TextTable table({"entry", ">1 x 256", ">8 x 256", ">8 x 2048"});
  table.add({"mine", "1.0", "2.0", "3.0"});
  table.add_remark("slow");
  EXPECT_EQ(laid_out(table.text(24)),
            "entry  1 x 256  8 x 256\n"
            "mine       1.0      2.0\n"
            "\n"
            "entry  8 x 2048\n"
            "mine        3.0\n"
            "    slow\n");
}

}  // namespace
}  // namespace mla
