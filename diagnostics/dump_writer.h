// From the tensors that each rank has captured to RUN/dumps/step_N, within a bound on bytes.
#pragma once

#include <cstdint>
#include <deque>
#include <set>
#include <string>
#include <vector>

#include "diagnostics/dump_notes.h"

namespace troupe::diagnostics {

/// Hands out bytes until they run out.
class Allowance {
 public:
  explicit Allowance(std::int64_t bytes) : bytes_(bytes) {}

  /// Takes room for a file of `bytes`, or else notes it in `left_out`. A name that was refused once
  /// always is, so that no tensor's first dump can follow that of an op which read it.
  bool take(const std::string& name, std::int64_t bytes, LeftOut& left_out);

 private:
  std::int64_t bytes_;
  std::set<std::string> refused_;
};

struct CapturedTensor {
  std::string node;
  std::int64_t slot = 0;
  /// In microseconds after the dump's start.
  std::int64_t time = 0;
  HostTensor values;
};

/// What one rank adds to a dump.
struct Capture {
  std::string device;
  PartitionGraph graph;
  /// The most wanted first.
  std::vector<CapturedTensor> tensors;
  LeftOut left_out;
};

/// The bytes for all devices' folders, in a dump of at most `limit`.
std::int64_t room_for_devices(std::int64_t limit, int devices);

/// The files of a device's folder as one string, which can travel to another rank. It holds the
/// graph and then each tensor, as far as `room` allows.
std::string pack(Capture capture, std::int64_t start_time, std::int64_t room);

struct Dump {
  /// All but the counts, which come from the parts.
  DumpNotes notes;
  /// In microseconds since 1970.
  std::int64_t start_time = 0;
  /// From `pack`, one for each device.
  std::vector<std::string> parts;
};

/// The folder of a run's dumps. A dump root in it is always whole.
class DumpFolder {
 public:
  struct Written {
    Path root;
    DumpNotes notes;
    /// How many expendable dumps made way for it.
    int removed = 0;
  };

  /// Touches nothing before the first `write`.
  DumpFolder(FileSystem& fs, Path folder, std::int64_t limit)
      : fs_(fs), folder_(std::move(folder)), limit_(limit) {}

  /// First removes the oldest expendable dumps until all fit the limit. Beside the other dumps,
  /// which are never removed, it leaves out the tensors that do not fit; a dump that is not
  /// expendable also leaves an eighth of the limit for a fault's. An older dump of the same step
  /// becomes step_N.1 or the like, unless it is expendable and neither is of a fault.
  /// Throws IoError, and Error if there is no room even for the graphs.
  Written write(const Dump& dump);

 private:
  struct Entry {
    std::string name;
    DumpNotes notes;
  };

  void survey();
  [[nodiscard]] std::int64_t room_for(const DumpNotes& notes) const;
  int make_room(const std::string& name, const DumpNotes& notes);
  void remove(const std::string& name);

  FileSystem& fs_;
  Path folder_;
  std::int64_t limit_;
  bool surveyed_ = false;
  /// Oldest first.
  std::deque<Entry> entries_;
};

}  // namespace troupe::diagnostics
