#include "actors/dump_collector.h"

#include <fmt/core.h>

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <set>
#include <utility>

#include "diagnostics/dump_writer.h"
#include "training/forensics.h"

namespace troupe::actors {
namespace {

using Level = messages::Notice::Level;

class DumpCollector final : public messages::DumpCollectorActor::base {
 public:
  DumpCollector(caf::actor_config& config, const training::Run* run,
                messages::AnnouncerActor announcer)
      : messages::DumpCollectorActor::base(config),
        folder_(run->fs, Path(run->trainer->settings().run.dir) / "dumps",
                training::dump_limit(run->trainer->settings())),
        announcer_(std::move(announcer)) {}

  behavior_type make_behavior() override {
    return {
        [this](const messages::WriteDump& order) { write(*order.dump); },
        [this](messages::Stop) { quit(); },
    };
  }

 private:
  /// Dumps that come step after step say each kind of thing once.
  enum class Topic : std::uint8_t { kWritten, kRemoved, kFailed };

  void write(const diagnostics::Dump& dump) {
    const bool is_routine = dump.notes.expendable;
    try {
      const diagnostics::DumpFolder::Written written = folder_.write(dump);
      said_.erase(Topic::kFailed);
      if (!is_routine || is_news(Topic::kWritten)) announce(written);
      if (written.removed > 0 && is_news(Topic::kRemoved)) {
        say(Level::kInfo,
            "the oldest routine dumps now make way, to keep within debug.max_dump_mb");
      }
    } catch (const std::exception& error) {
      if (is_routine && !is_news(Topic::kFailed)) return;
      say(Level::kWarning,
          fmt::format("step {} was not dumped: {}", dump.notes.step, error.what()));
    }
  }

  void announce(const diagnostics::DumpFolder::Written& written) {
    const diagnostics::DumpNotes& notes = written.notes;
    std::string setback = diagnostics::describe(notes.left_out);
    if (notes.tensors == 0 && setback.empty()) {
      setback = "no name matched, and `troupe dumps show --nodes` lists the names";
    }
    say(setback.empty() ? Level::kInfo : Level::kWarning,
        fmt::format("dumped {} tensors to {}{}{}", notes.tensors, written.root.string(),
                    setback.empty() ? "" : "; ", setback));
  }

  bool is_news(Topic topic) { return said_.insert(topic).second; }

  void say(Level level, std::string text) {
    send(announcer_, messages::Notice{level, std::move(text)});
  }

  diagnostics::DumpFolder folder_;
  messages::AnnouncerActor announcer_;
  std::set<Topic> said_;
};

}  // namespace

messages::DumpCollectorActor spawn_dump_collector(caf::actor_system& system,
                                                  const training::Run& run,
                                                  messages::AnnouncerActor announcer) {
  return system.spawn<DumpCollector, caf::detached>(&run, std::move(announcer));
}

}  // namespace troupe::actors
