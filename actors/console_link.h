// Both ends of a console's connection. It has a link and a key of its own, so that no console can
// pass for a rank or get in a heartbeat's way.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "actors/link/link.h"
#include "messages/console.h"

namespace troupe::actors {

/// What checkpoint::kConsoleFile holds.
struct ConsoleAddress {
  LinkKey key;
  std::uint16_t port = 0;
  std::vector<std::string> hosts;
  /// Tells the job's folder from a copy of it, through which nobody means to steer the job.
  std::uint64_t folder = 0;

  [[nodiscard]] std::string to_text() const;
  /// Throws DamageError.
  static ConsoleAddress from_text(const std::string& text);
};

/// The folder's inode number, which a shared file system shows to all hosts alike. Throws IoError.
std::uint64_t identify_folder(const std::string& folder);

/// A console that asks again before it has its reply is dropped, so requests cannot pile up.
class ConsoleServer {
 public:
  using Receiver = std::function<void(PeerId, messages::ConsoleRequest)>;

  /// `receiver` is called on the link's thread.
  explicit ConsoleServer(Receiver receiver);

  /// Starts to listen. The address lacks its hosts. Throws IoError.
  ConsoleAddress open(const std::string& host);
  /// Never blocks.
  void reply(PeerId peer, const messages::ConsoleReply& reply);

 private:
  void receive(PeerId peer, const std::string& frame);

  Receiver receiver_;
  LinkKey key_ = LinkKey::random();
  std::mutex mutex_;
  std::set<PeerId> waiting_;
  Link link_;
};

class ConsoleClient {
 public:
  /// How long a job may take to let a console in, or to tell its status.
  static constexpr std::chrono::seconds kPatience{5};

  /// Throws Error with the reason why the job cannot be reached.
  explicit ConsoleClient(const ConsoleAddress& address);

  /// Waits for the reply, calling `check` ten times a second, which may throw to give up.
  /// Throws Error if the connection ends. After any exception the client is of no further use.
  messages::ConsoleReply ask(const messages::ConsoleRequest& request,
                             const std::function<void()>& check);

 private:
  void note(std::optional<std::string>& slot, const std::string& text);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<std::string> frame_;
  std::optional<std::string> closing_;
  Link link_;
  PeerId job_;
};

}  // namespace troupe::actors
