#include "base/terminal.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

namespace mla {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

enum class Wrap : uint8_t { kCell, kProse, kCommand };

bool is_control(unsigned char letter) { return letter < ' ' || letter == 0x7F; }

bool is_mark(char letter) {
  return letter >= static_cast<char>(Style::kPlain) && letter <= static_cast<char>(Style::kCommand);
}

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// With the bytes that continue it in UTF-8.
std::string_view first_character(std::string_view text) {
  size_t bytes = 1;
  while (bytes < std::min<size_t>(text.size(), 4) && (text[bytes] & 0xC0) == 0x80) ++bytes;
  return text.substr(0, bytes);
}

// Of a space, whether it is one of those in "4 x 1024".
bool is_within_shape(std::string_view text, size_t at) {
  return text.substr(at).starts_with(" x ") || text.substr(0, at).ends_with(" x");
}

// The bytes of the first line. Prose keeps shapes and `quoted commands` whole where it can, and a command
// keeps each option with its value.
size_t first_line_bytes(std::string_view text, size_t columns, Wrap wrap) {
  const char quote = wrap == Wrap::kCommand ? '\'' : '`';
  size_t good_break = 0;
  size_t any_break = 0;
  size_t used = 0;
  bool is_quoted = false;
  for (size_t at = 0, word = 0; at < text.size();) {
    if (text[at] == quote && (is_quoted || at == 0 || text[at - 1] != '\\')) is_quoted = !is_quoted;
    if (text[at] == ' ' && (!is_quoted || wrap != Wrap::kCommand)) {
      const bool holds_together = wrap == Wrap::kCommand ? text[word] == '-' : is_within_shape(text, at);
      any_break = at;
      if (!is_quoted && !holds_together) good_break = at;
      word = at + 1;
    }
    const std::string_view character = first_character(text.substr(at));
    used += columns_of(character);
    if (used > columns && at > 0) {
      if (any_break > 0) return good_break > 0 ? good_break : any_break;
      const bool is_path = wrap == Wrap::kProse && text.find('/') < text.find(' ');
      if (wrap != Wrap::kCommand && !is_path) return at;
    }
    at += character.size();
  }
  return text.size();
}

std::string_view without_indent(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(' '), text.size()));
}

// Removes that line from the text.
std::string_view take_line(std::string_view& text, size_t columns, Wrap wrap) {
  const std::string_view line = text.substr(0, first_line_bytes(text, columns, wrap));
  text = without_indent(text.substr(line.size()));
  return line.substr(0, line.find_last_not_of(' ') + 1);
}

// A line that has columns goes on under its last one.
size_t hanging_indent(std::string_view line, size_t indent, size_t columns) {
  const size_t gap = line.substr(0, columns / 2).rfind("  ");
  return gap != kNowhere && gap > indent ? columns_of(line.substr(0, gap + 2)) : indent + 2;
}

std::string folded(std::string_view line, size_t columns) {
  if (columns_of(line) <= columns) return std::string(line);
  std::string_view rest = without_indent(line);
  const bool is_command = rest.starts_with(static_cast<char>(Style::kCommand));
  size_t indent = std::min(line.size() - rest.size(), columns / 2);
  // A message may end with a command to type.
  if (const size_t colon = line.rfind(": mla-tune "); !is_command && colon != kNowhere) {
    return folded(line.substr(0, colon + 1), columns) + '\n' +
           folded(std::string(indent + 4, ' ') + styled(Style::kCommand, std::string(line.substr(colon + 2))),
                  columns);
  }
  const size_t hanging = is_command ? indent + 2 : hanging_indent(line, indent, columns);
  const std::string_view ending = is_command ? " \\" : "";
  std::string text;
  for (;; indent = hanging) {
    text.append(indent, ' ');
    text += take_line(rest, columns - indent - ending.size(), is_command ? Wrap::kCommand : Wrap::kProse);
    if (rest.empty()) return text;
    text.append(ending).push_back('\n');
  }
}

}  // namespace

Screen Screen::of(std::FILE* stream) {
  constexpr size_t kLeastColumns = 60;
  if (isatty(fileno(stream)) == 0) return {};
  winsize size{};
  const bool has_size = ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return {.columns = has_size ? std::clamp<size_t>(size.ws_col, kLeastColumns, kMostColumns) : kMostColumns,
          .has_colour = variable("NO_COLOR").empty() && variable("TERM") != "dumb",
          .is_terminal = true};
}

std::string printable(std::string text) {
  std::ranges::replace_if(text, is_control, ' ');
  return text;
}

std::string styled(Style style, const std::string& text) {
  if (style == Style::kPlain || text.empty()) return printable(text);
  return static_cast<char>(style) + printable(text) + static_cast<char>(Style::kPlain);
}

std::string command_line_text(const std::string& command) {
  return "    " + styled(Style::kCommand, command) + '\n';
}

size_t columns_of(std::string_view text) {
  const size_t marks = std::ranges::count_if(text, is_mark);
  if (std::ranges::all_of(text, [](unsigned char letter) { return letter < 0x80; }))
    return text.size() - marks;
  // fmt knows which characters are wide, and shows it in how much it pads.
  const size_t room = 2 * text.size();
  return room - (fmt::formatted_size("{:{}}", text, room) - text.size()) - marks;
}

std::vector<std::string> wrapped(std::string_view text, size_t columns) {
  if (columns_of(text) <= columns) return {std::string(text)};
  std::vector<std::string> lines;
  for (text = without_indent(text); !text.empty();) lines.emplace_back(take_line(text, columns, Wrap::kCell));
  return lines;
}

std::string laid_out(std::string_view text, const Screen& screen) {
  static constexpr std::array kColours{"\033[0m",    "\033[1m",  "\033[32m",
                                       "\033[1;31m", "\033[33m", "\033[36m"};
  std::string result;
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size());
    for (const char letter : folded(text.substr(0, end), screen.columns)) {
      if (!is_mark(letter)) {
        result += is_control(letter) && letter != '\n' ? ' ' : letter;
      } else if (screen.has_colour) {
        result += kColours.at(letter - static_cast<char>(Style::kPlain));
      }
    }
    if (end < text.size()) result += '\n';
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return result;
}

}  // namespace mla
