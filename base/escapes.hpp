// Names, labels and error text come from users and from their kernels. These keep them text.
#pragma once

#include "base/json.hpp"

namespace mla {

// Valid UTF-8 without control characters.
std::string plain_line(const std::string& text);

// For an element or a quoted attribute. What XML cannot hold becomes a space or U+FFFD.
std::string xml_text(const std::string& text);

// For one line or table cell of GitHub's Markdown.
std::string markdown_text(const std::string& text);

// For a POSIX shell, which reads it as these words.
std::string shell_command(std::vector<std::string> words);

// For the inside of a <script> element, which any "<" could end.
std::string script_json(const Json& value);

}  // namespace mla
