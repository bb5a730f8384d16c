#include "cli/command_line.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <sstream>

#include "base/error.hpp"
#include "cli/support.hpp"
#include "workloads/shapes/suggestion.hpp"

namespace mla::cli {
namespace {

constexpr size_t kHelpColumn = 32;

// Puts the command first, since options may come before it.
void bring_command_forward(std::vector<std::string>& words, const std::vector<std::string>& commands,
                           const CLI::App& usual) {
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (!word->starts_with('-')) {
      std::rotate(words.begin(), word, word + 1);
      return;
    }
    const auto next = word + 1;
    if (next == words.end() || word->find('=') != std::string::npos) continue;
    // After an option that the usual command lacks, a word is its value unless it is a command or an option.
    const CLI::Option* option = usual.get_option_no_throw(*word);
    if (option != nullptr ? option->get_expected_min() > 0
                          : !next->starts_with('-') && std::ranges::count(commands, *next) == 0)
      ++word;
  }
  if (words.empty()) words.emplace_back("--help");
  if (words[0] != "--help" && words[0] != "-h" && words[0] != "--version")
    words.insert(words.begin(), usual.get_name());
}

// CLI11 would first complain of what follows from the slip: a stray value, or a required option that is
// missing.
void refuse_unknown_options(const CLI::App& parser, const std::vector<std::string>& words,
                            const std::string& command) {
  for (auto word = words.begin(); word != words.end() && *word != "--"; ++word) {
    if (!word->starts_with('-') || word->find_first_not_of("-.0123456789") == std::string::npos) continue;
    const std::string name = word->substr(0, word->find('='));
    if (const CLI::Option* option = parser.get_option_no_throw(name)) {
      if (option == parser.get_help_ptr()) return;
      if (name == *word && option->get_expected_min() > 0 && word + 1 != words.end()) ++word;
      continue;
    }
    std::vector<std::string> known;
    for (const CLI::Option* option : parser.get_options()) {
      for (const std::string& long_name : option->get_lnames()) known.push_back("--" + long_name);
    }
    reject("unknown option '{}'; did you mean '{}'? See `{} --help`", name, nearest_name(name, known),
           command);
  }
}

// False if the words only asked for help, which has then been printed.
bool parse(CLI::App& app, std::vector<std::string> words, const std::string& command) {
  try {
    std::ranges::reverse(words);
    app.parse(words);
    return true;
  } catch (const CLI::Success& help) {
    std::ostringstream text;
    app.exit(help, text);
    print(text.str());
    return false;
  } catch (const CLI::ParseError& error) {
    reject("{}; see `{} --help`", error.what(), command);
  }
}

}  // namespace

Option& Option::required() {
  option_->required();
  return *this;
}

Option& Option::one_of(const std::vector<std::string>& values) {
  option_->check(CLI::IsMember(values));
  return *this;
}

Option& Option::within(double least, double most) {
  const std::string range = fmt::format("{} to {}", least, most);
  const auto objection = [=](const std::string& text) {
    double value = 0;
    const bool fits = CLI::detail::lexical_cast(text, value) && value >= least && value <= most;
    return fits ? std::string() : fmt::format("'{}' is not a number from {}", text, range);
  };
  option_->check(objection, range);
  return *this;
}

Option& Option::showing_default() {
  option_->capture_default_str();
  return *this;
}

template <typename Value>
Option Options::add(const std::string& name, Value& value, const std::string& help) {
  return Option(command_.add_option(name, value, help));
}
template Option Options::add(const std::string&, std::string&, const std::string&);
template Option Options::add(const std::string&, int&, const std::string&);
template Option Options::add(const std::string&, uint64_t&, const std::string&);
template Option Options::add(const std::string&, double&, const std::string&);

Option Options::add(const std::string& name, std::vector<std::string>& values, const std::string& help) {
  return Option(command_.add_option(name, values, help)->allow_extra_args(!name.starts_with('-')));
}

void Options::flag(const std::string& name, bool& value, const std::string& help) {
  command_.add_flag(name, value, help);
}

ExitCode run_command(const std::vector<Command>& commands, std::vector<std::string> words) {
  CLI::App app("Finds the fastest correct decode attention kernel for each shape.", "mla-tune");
  app.get_formatter()->column_width(kHelpColumn);
  app.set_version_flag("--version", "mla-tune " MLA_VERSION);
  app.footer(
      "Example: mla-tune --shapes shapes/quick.yaml\n"
      "Without a command it tunes; see `mla-tune tune --help`.");
  app.require_subcommand(1);
  Invocation invocation{.command_line = fmt::format("mla-tune {}", fmt::join(words, " ")), .words = words};
  std::vector<std::string> names;
  for (const Command& command : commands) {
    names.push_back(command.name);
    CLI::App& parser = *app.add_subcommand(command.name, command.help);
    parser.footer("Example: mla-tune " + command.example);
    Options options(parser);
    options.flag("--json", invocation.json, "Print one JSON value");
    command.declare(options);
  }

  bring_command_forward(words, names, *app.get_subcommand(commands.front().name));
  const std::string name = words.front();
  const auto command = std::ranges::find(commands, name, &Command::name);
  if (command != commands.end()) {
    refuse_unknown_options(*app.get_subcommand(name), words, "mla-tune " + name);
  } else if (!name.starts_with('-')) {
    reject("unknown command '{}'{}", name, suggestion(name, names));
  }
  return parse(app, std::move(words), "mla-tune " + name) ? command->run(invocation) : kDone;
}

ExitCode run_alone(const Command& command, std::vector<std::string> words) {
  CLI::App app(command.help, command.name);
  app.footer("Example: " + command.example);
  Options options(app);
  command.declare(options);
  refuse_unknown_options(app, words, command.name);
  return parse(app, std::move(words), command.name) ? command.run({}) : kDone;
}

}  // namespace mla::cli
