// Authenticated connections that carry frames of bytes, served by one thread that sleeps when idle.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "actors/link/link_key.h"

namespace troupe::actors {

/// Names one connection. Numbers are never used twice.
using PeerId = std::uint64_t;

/// A peer that exceeds one of these is dropped, so none can make the process grow.
struct LinkLimits {
  /// Of a frame that the peer sends.
  std::size_t frame_bytes = std::size_t{1} << 20U;
  /// Of frames that the peer has yet to read, unless there is only one.
  std::size_t backlog_bytes = std::size_t{8} << 20U;
  /// Further callers wait in the kernel's queue.
  int open_handshakes = 64;
  std::chrono::milliseconds handshake_time = std::chrono::seconds(10);
  /// Further callers are dropped after their handshake, with no event.
  std::size_t peers = std::numeric_limits<std::size_t>::max();
};

/// Called on the link's thread, and only for peers that have proved that they know the key.
struct LinkEvents {
  /// One peer's frames arrive in order. An exception drops the peer, with its text as the reason.
  std::function<void(PeerId, const std::string& frame)> frame;
  /// The last event of a peer.
  std::function<void(PeerId, const std::string& reason)> closed;
};

/// Any thread may call it, except from within an event, where only `send` is allowed.
class Link {
 public:
  Link(const LinkKey& key, LinkEvents events, const LinkLimits& limits = {});
  /// Drops every connection, with whatever is unsent. No event follows.
  ~Link();
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  /// Accepts peers at `host`, a name or an address. Port 0 takes a free one. Returns the port.
  /// Call it at most once. It raises the process's limit on open files as far as it may.
  /// Throws IoError.
  std::uint16_t listen(const std::string& host, std::uint16_t port);

  /// Tries all of `hosts` at once, and keeps the first that knows the key.
  /// Throws Error with each one's reason.
  PeerId connect(const std::vector<std::string>& hosts, std::uint16_t port);

  /// Never blocks. Frames for a peer that is gone are dropped.
  void send(PeerId peer, std::string frame);

 private:
  class Hub;
  std::unique_ptr<Hub> hub_;
};

}  // namespace troupe::actors
