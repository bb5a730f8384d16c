// Text for people. It is written with marks for its styles, and laid out once its destination is known.
#pragma once

#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

namespace mla {

inline constexpr size_t kMostColumns = 100;

// The default is a file or a pipe.
struct Screen {
  size_t columns = kMostColumns;
  bool has_colour = false;
  bool is_terminal = false;

  static Screen of(std::FILE* stream);
};

// Each value is its mark: a control character, which `printable` keeps out of users' text.
enum class Style : char { kPlain = 0x10, kHeading, kGood, kBad, kWarning, kCommand };

// Control characters become spaces, so that a name or a kernel's message cannot steer the terminal.
std::string printable(std::string text);

// Makes the text printable too.
std::string styled(Style style, const std::string& text);

// An indented line, which is wrapped so that a shell still reads it as one command.
std::string command_line_text(const std::string& command);

size_t columns_of(std::string_view text);

// Breaks between words, and within one that is wider than a line.
std::vector<std::string> wrapped(std::string_view text, size_t columns);

// Wraps long lines, and turns the marks into colours or drops them. A path or a word of a command stays whole
// even if it is wider than a line, so that it can be copied.
std::string laid_out(std::string_view text, const Screen& screen = {});

}  // namespace mla
