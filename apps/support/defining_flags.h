#pragma once

#include <fmt/format.h>
#include <spool/core/files/checkpoint.h>

#include "support/command_line.h"

namespace app {

/// The flags that make a run what it is. They are kept in its checkpoint, so that `--resume` need
/// not repeat them and cannot contradict them.
class DefiningFlags {
 public:
  enum class OnResume : std::uint8_t { fixed, may_change };

  /// `option` sets `value`, whose text it must accept again.
  template <class Value>
  CLI::Option* add(CLI::Option* option, const Value& value, OnResume on_resume = OnResume::fixed) {
    flags_.push_back({option, [&value] { return fmt::to_string(value); }, on_resume});
    return option;
  }

  /// The same for a flag that takes one of these names, which are in the order of the enumeration.
  template <class Enum>
  CLI::Option* add_choice(
      CLI::App& app, const std::string& name, Enum& value, const std::vector<std::string>& names,
      const std::string& help, const std::function<void()>& then = [] {}) {
    const auto set = [&value, names, then](const std::string& text) {
      value = static_cast<Enum>(std::ranges::find(names, text) - names.begin());
      then();
    };
    CLI::Option* option =
        app.add_option_function<std::string>(name, set, help)->check(CLI::IsMember(names));
    flags_.push_back({option, [&value, names] { return names[static_cast<std::size_t>(value)]; }});
    return option;
  }

  /// Adds --seed, and --threads and --replay, which a resumed run keeps unless it is given them.
  void add_runtime(CLI::App& app, RuntimeFlags& runtime, const RunFlags& run) {
    if (runtime.threads == 0) runtime.threads = spool::Runtime::current().threads();
    add(app.get_option("--seed"), runtime.seed);
    add(app.get_option("--threads"), runtime.threads, OnResume::may_change);
    add(app.get_option("--replay"), run.replay, OnResume::may_change);
  }

  /// Sets each flag that was not given as this checkpoint has it, in the order of their adding.
  /// Another number of ranks shares the cores anew.
  void adopt(const std::filesystem::path& checkpoint, const spool::Ranks& ranks) const {
    spool::Metadata notes = spool::checkpoint_notes(checkpoint);
    if (notes["ranks"] != std::to_string(ranks.count())) notes.erase("--threads");
    for (const auto& [option, text, on_resume] : flags_) {
      const auto saved = notes.find(option->get_name());
      if (saved == notes.end() && on_resume == OnResume::may_change) continue;
      if (saved == notes.end())
        spool::fail("{} is not this program's: it has no {}", checkpoint.string(),
                    option->get_name());
      const bool was_given = option->count() > 0;
      try {
        if (!was_given) option->add_result(saved->second);
        option->run_callback();
      } catch (const CLI::Error& error) {
        spool::fail("{} is damaged: {}", checkpoint.string(), error.what());
      }
      if (was_given && on_resume == OnResume::fixed && text() != saved->second) {
        spool::fail("{} was made with {} {}, not {}", checkpoint.string(), saved->first,
                    saved->second, text());
      }
    }
  }

  /// Settles the flags of a run that is about to start or to go on.
  void define(RunFlags& run, const spool::Ranks& ranks) const {
    if (run.resume && exists(run.checkpoint())) adopt(run.checkpoint(), ranks);
    std::string fixed;
    for (const auto& [option, text, on_resume] : flags_) {
      run.definition[option->get_name()] = text();
      if (on_resume == OnResume::fixed) fixed += fmt::format("{} {}\n", option->get_name(), text());
    }
    run.definition["ranks"] = std::to_string(ranks.count());
    ranks.check_same(fixed);
  }

 private:
  struct Flag {
    CLI::Option* option;
    std::function<std::string()> text;
    OnResume on_resume = OnResume::fixed;
  };

  std::vector<Flag> flags_;
};

}  // namespace app
