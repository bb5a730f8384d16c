// How a command declares its options. It hides CLI11, which is slow to compile, in one file.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace mla::cli {

enum ExitCode : uint8_t {
  kDone = 0,
  kVerdictFailed = 1,
  kBadInput = 2,
  kMachineFailed = 3,
  kInconclusive = 4,
  kInterrupted = 130
};

class Option {
 public:
  explicit Option(CLI::Option* option) : option_(option) {}
  Option& required();
  Option& one_of(const std::vector<std::string>& values);
  Option& within(double least, double most);
  Option& showing_default();

 private:
  CLI::Option* option_;
};

// A name without dashes is a positional argument. An option that fills a list may be repeated.
class Options {
 public:
  explicit Options(CLI::App& command) : command_(command) {}
  template <typename Value>  // a string, int, uint64_t or double
  Option add(const std::string& name, Value& value, const std::string& help);
  Option add(const std::string& name, std::vector<std::string>& values, const std::string& help);
  void flag(const std::string& name, bool& value, const std::string& help);

  // A number with limits, whose default the help shows.
  template <typename Number>
  void add_number(const std::string& name, Number& value, double least, double most,
                  const std::string& help) {
    add(name, value, help).within(least, most).showing_default();
  }

 private:
  CLI::App& command_;
};

// What every command is given beside its own arguments.
struct Invocation {
  bool json = false;
  std::string command_line;
  std::vector<std::string> words;  // after the program's name
};

struct Command {
  // `Arguments::declare` binds the options to its members.
  template <typename Arguments>
  Command(const char* command_name, const char* what_it_does, const char* example_words,
          ExitCode (*body)(const Arguments&, const Invocation&))
      : name(command_name), help(what_it_does), example(example_words) {
    const auto arguments = std::make_shared<Arguments>();
    declare = [=](Options& options) { arguments->declare(options); };
    run = [=](const Invocation& invocation) { return body(*arguments, invocation); };
  }

  std::string name;
  std::string help;
  std::string example;
  std::function<void(Options&)> declare;
  std::function<ExitCode(const Invocation&)> run;
};

// Parses the words and runs the command that they name, or else the first. Failures throw.
ExitCode run_command(const std::vector<Command>& commands, std::vector<std::string> words);

// For a program that is one command, and has that command's name.
ExitCode run_alone(const Command& command, std::vector<std::string> words);

}  // namespace mla::cli
