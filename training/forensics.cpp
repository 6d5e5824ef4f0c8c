#include "training/forensics.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "training/forensics_recorder.h"
#include "training/milestones.h"
#include "training/together.h"

namespace troupe::training {
namespace {

using diagnostics::Fault;

/// The dump's "batch/example_ids" has them all.
constexpr std::size_t kMostExamples = 512;

std::vector<std::int64_t> first_examples(std::vector<std::int64_t> ids) {
  ids.resize(std::min(ids.size(), kMostExamples));
  return ids;
}

/// Of every rank's first fault, the one before all others. Up to it, all that any rank computed was
/// finite, so no rank can have been handed the NaN that it shows there.
std::optional<Fault> earliest(const std::vector<std::string>& texts) {
  std::vector<Fault> faults;
  for (const std::string& text : texts) {
    if (!text.empty()) faults.push_back(diagnostics::parse_json_text<Fault>(text));
  }
  if (faults.empty()) return std::nullopt;
  Fault first = *std::ranges::min_element(faults, {}, &Fault::order);
  for (const Fault& other : faults) {
    if (other.rank == first.rank) continue;
    const bool received = other.is_reduction && !first.is_reduction;
    (received ? first.received_by_ranks : first.also_on_ranks).push_back(other.rank);
  }
  return first;
}

/// Every rank's bytes on rank 0, and nothing on the others.
std::vector<std::string> gather(compute::Communicator& communicator, std::string own) {
  const std::vector<std::string> sizes = communicator.all_gather(std::to_string(own.size()));
  if (communicator.place().rank != 0) {
    communicator.send(std::as_bytes(std::span(own)), 0);
    communicator.wait();
    return {};
  }
  std::vector<std::string> all(sizes.size());
  all.front() = std::move(own);
  for (int rank = 1; rank < std::ssize(all); ++rank) {
    all[rank].resize(std::stoull(sizes[rank]));
    communicator.receive(std::as_writable_bytes(std::span(all[rank])), rank);
  }
  if (all.size() > 1) communicator.wait();
  return all;
}

std::int64_t microseconds_now() {
  const auto since_1970 = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(since_1970).count();
}

}  // namespace

Forensics::Forensics(Trainer& trainer, compute::Backend& backend, ForensicsOutlets outlets)
    : trainer_(trainer),
      backend_(backend),
      learner_(trainer.model().learner()),
      communicator_(trainer.model().communicator()),
      place_(communicator_.place()),
      outlets_(std::move(outlets)) {
  if (place_.rank != 0) outlets_.warn = [](const std::string& /*text*/) {};
}

Forensics::~Forensics() { learner_.watch({}); }

void Forensics::order_dump(const std::string& patterns) {
  const std::string& usual = trainer_.settings().debug.watch;
  const std::string fallback = usual.empty() ? "*" : usual;
  order_ = order_.value_or("") + "," + (patterns.empty() ? fallback : patterns);
}

void Forensics::begin_step() {
  next_position_ = trainer_.data_position();
  const DebugSettings& debug = trainer_.settings().debug;
  std::string patterns = falls_on(trainer_.step() + 1, debug.watch_every) ? debug.watch : "";
  watch_is_ordered_ = order_.has_value();
  if (watch_is_ordered_) patterns += communicator_.broadcast(*std::exchange(order_, std::nullopt));
  if (patterns.empty()) return;
  watch_ = std::make_unique<Recorder>(
      backend_, RecorderOptions{.patterns = patterns, .room = room() / place_.size});
  learner_.watch(watch_->watcher());
}

Verdict Forensics::end_step(StepOutcome& outcome) {
  if (const std::unique_ptr<Recorder> watched = std::move(watch_)) {
    learner_.watch({});
    send(*watched, {.step = outcome.record.step, .expendable = !watch_is_ordered_},
         room() / place_.size);
  }
  // The update before this step is to blame, whatever became of this one.
  if (outcome.tally.non_finite_state > 0) return {};

  position_ = next_position_;
  Verdict verdict;
  if (!outcome.finite) verdict = replay(outcome);
  if (outcome.finite) skips_in_a_row_ = 0;
  if (!trainer_.state_is_finite()) {
    bad_update_ = make_seeker();
    learner_.show_update(bad_update_->watcher());
  }
  return verdict;
}

Verdict Forensics::replay(StepOutcome& outcome) {
  const std::int64_t step = outcome.record.step;
  const std::string suspects = name_suspects();
  const std::unique_ptr<Recorder> recorder = make_seeker();
  learner_.watch(recorder->watcher());
  trainer_.read_batch_again();
  trainer_.forward_backward();
  const StepOutcome again = trainer_.update({});
  learner_.watch({});
  if (again.finite) {
    outcome = {.record = again.record, .tally = outcome.tally};
    return excuse(step, suspects);
  }

  // The weights may have been spoiled by something other than an update, such as bad memory.
  const std::vector<int> spoiled = ranks_with_non_finite(learner_.state());
  const bool may_skip = trainer_.settings().debug.on_nan == OnNan::kSkip;
  const bool skips = may_skip && spoiled.empty() && skips_in_a_row_ < kMostSkipsInARow;
  const std::string cause = report(*recorder, step, skips && has_skipped_);
  if (skips) {
    outlets_.warn(fmt::format("skipped the batch of step {}, as debug.on_nan asks", step));
    trainer_.move_on();
    ++skips_in_a_row_;
    has_skipped_ = true;
    return {};
  }
  std::string reason = fmt::format("step {} is not finite and was not applied: {}", step, cause);
  if (!spoiled.empty()) {
    reason += fmt::format("; the state on rank {} is not finite and was not saved",
                          fmt::join(spoiled, ", "));
  } else if (may_skip) {
    reason += fmt::format("; the {} batches before it were skipped in vain", skips_in_a_row_);
  }
  return {reason, spoiled.empty()};
}

Verdict Forensics::excuse(std::int64_t step, const std::string& suspects) {
  outlets_.warn(
      fmt::format("step {} was not finite, but its replay was and has been applied. The fault was "
                  "transient: {}",
                  step, suspects));
  transient_steps_.push_back(step);
  while (transient_steps_.front() <= step - kTransientWindow) transient_steps_.pop_front();
  if (transient_steps_.size() < kMostTransients) return {};
  return {
      fmt::format("steps {} each had a transient fault, which points to failing hardware; in "
                  "the last, {}",
                  fmt::join(transient_steps_, ", "), suspects)};
}

std::string Forensics::name_suspects() {
  const std::string name = name_of_rank(place_.rank);
  if (place_.size == 1) return name + " made it";
  const std::string part = learner_.own_non_finite_part();
  std::vector<std::string> admissions = communicator_.all_gather(
      part.empty() ? "" : fmt::format("{} made it, in its own {}", name, part));
  std::erase(admissions, "");
  if (!admissions.empty()) return fmt::format("{}", fmt::join(admissions, "; "));

  const std::vector<int> owners = ranks_with_non_finite(learner_.gradients());
  if (owners.empty()) return "every rank's loss and gradient were finite, but not their totals";
  return fmt::format("every rank's own gradient was finite, but not the sum that rank {} received",
                     fmt::join(owners, ", "));
}

std::vector<int> Forensics::ranks_with_non_finite(std::span<const compute::StatePiece> pieces) {
  FiniteCheck finite(backend_);
  std::vector<double> marks(place_.size);
  for (const compute::StatePiece& piece : pieces) {
    if (!finite.holds_for(piece.matrix())) marks[place_.rank] = 1;
  }
  communicator_.sum(marks);
  std::vector<int> ranks;
  for (int rank = 0; rank < place_.size; ++rank) {
    if (marks[rank] > 0) ranks.push_back(rank);
  }
  return ranks;
}

std::string Forensics::explain_bad_update(std::int64_t step) {
  std::unique_ptr<Recorder> recorder = std::move(bad_update_);
  if (!recorder) {
    // Only for the graph: by now this rank may have received what the other made.
    recorder = std::make_unique<Recorder>(backend_, RecorderOptions{});
    learner_.show_update(recorder->watcher());
  }
  return fmt::format(
      "the update of step {} left weights or optimizer state that are not finite, and they were "
      "not "
      "saved: {}",
      step, report(*recorder, step, /*expendable=*/false));
}

/// Tells the user of the earliest fault on any rank, dumps it, and returns its headline.
std::string Forensics::report(Recorder& recorder, std::int64_t step, bool expendable) {
  const std::optional<Fault>& own = recorder.fault();
  std::optional<Fault> fault =
      earliest(communicator_.all_gather(own ? diagnostics::to_json_text(*own) : ""));
  if (!fault) return "no op on any rank showed an output that is not finite";

  const bool is_here = fault->rank == place_.rank;
  if (is_here) {
    const Batch batch = trainer_.batch_at(
        position_, fault->micro_batch < 0 ? std::nullopt : std::optional<int>(fault->micro_batch));
    recorder.keep_batch(batch);
    fault->step = step;
    fault->rank_name = name_of_rank(place_.rank);
    fault->examples = first_examples(batch.example_ids);
    fault->affected_examples = first_examples(recorder.affected_examples(batch));
  } else {
    recorder.forget_tensors();
  }
  fault = diagnostics::parse_json_text<Fault>(
      communicator_.all_gather(is_here ? diagnostics::to_json_text(*fault) : "").at(fault->rank));

  // The other ranks add only their graphs, and leave most of the room to the fault's tensors.
  const std::int64_t for_each_other = room() / 4 / place_.size;
  send(recorder, {.step = step, .expendable = expendable, .fault = fault},
       is_here ? room() - for_each_other * (place_.size - 1) : for_each_other);

  std::string headline = diagnostics::headline(*fault);
  outlets_.warn(fmt::format("step {}: {}\n{}", step, headline,
                            fmt::join(diagnostics::details(*fault), "\n")));
  return headline;
}

void Forensics::send(Recorder& recorder, diagnostics::DumpNotes notes, std::int64_t room) {
  const std::int64_t start_time =
      std::stoll(communicator_.broadcast(std::to_string(microseconds_now())));
  std::vector<std::string> parts =
      gather(communicator_, diagnostics::pack(recorder.take(), start_time, room));
  if (place_.rank != 0) return;

  const bool is_vital = notes.fault && !notes.expendable;
  const bool dropped = !is_vital && has_backlog();
  if (dropped && !(dropped_last_ && notes.expendable)) {
    outlets_.warn(
        fmt::format("the dump of step {} was dropped, as others will be while more than "
                    "debug.max_dump_mb is waiting for the disk",
                    notes.step));
  }
  dropped_last_ = dropped;
  if (dropped) return;
  auto dump = std::make_shared<const diagnostics::Dump>(
      diagnostics::Dump{std::move(notes), start_time, std::move(parts)});
  waiting_.push_back(dump);
  outlets_.write(std::move(dump));
}

bool Forensics::has_backlog() {
  std::erase_if(waiting_, [](const auto& dump) { return dump.expired(); });
  std::int64_t bytes = 0;
  for (const auto& waiting : waiting_) {
    if (const auto dump = waiting.lock()) {
      for (const std::string& part : dump->parts) bytes += std::ssize(part);
    }
  }
  return bytes > dump_limit(trainer_.settings());
}

std::unique_ptr<Recorder> Forensics::make_seeker() const {
  return std::make_unique<Recorder>(backend_, RecorderOptions{.seeks_fault = true, .room = room()});
}

std::int64_t Forensics::room() const {
  return diagnostics::room_for_devices(dump_limit(trainer_.settings()), place_.size);
}

}  // namespace troupe::training
