#include "actors/console_link.h"

#include <fmt/format.h>
#include <openssl/crypto.h>
#include <sys/stat.h>

#include <iterator>
#include <sstream>
#include <utility>

#include "checkpoint/names.h"
#include "core/error.h"

namespace troupe::actors {
namespace {

constexpr std::size_t kLargestRequest = 16 << 10;
/// A status takes some 200 bytes for each rank.
constexpr std::size_t kLargestReply = 64 << 20;
constexpr LinkLimits kServerLimits{.backlog_bytes = std::size_t{1} << 20U,
                                   .handshake_time = std::chrono::seconds(3),
                                   .peers = 256};

}  // namespace

std::string ConsoleAddress::to_text() const {
  return fmt::format("{:02x}\n{} {}\n{}\n", fmt::join(key.bytes, ""), port, folder,
                     fmt::join(hosts, " "));
}

ConsoleAddress ConsoleAddress::from_text(const std::string& text) {
  ConsoleAddress address;
  std::istringstream stream(text);
  std::string digits;
  stream >> digits >> address.port >> address.folder;
  address.hosts.assign(std::istream_iterator<std::string>(stream), {});
  auto& key = address.key.bytes;
  std::size_t size = 0;
  if (OPENSSL_hexstr2buf_ex(key.data(), key.size(), &size, digits.c_str(), '\0') != 1 ||
      size != key.size() || address.hosts.empty()) {
    throw DamageError(
        fmt::format("{} does not hold a key and an address", checkpoint::kConsoleFile));
  }
  return address;
}

std::uint64_t identify_folder(const std::string& folder) {
  struct stat found{};
  if (stat(folder.c_str(), &found) != 0)
    throw IoError("cannot look at " + folder, {errno, std::generic_category()});
  return found.st_ino;
}

ConsoleServer::ConsoleServer(Receiver receiver)
    : receiver_(std::move(receiver)),
      link_(key_,
            {.frame = [this](PeerId peer, const std::string& frame) { receive(peer, frame); },
             .closed =
                 [this](PeerId peer, const std::string& /*reason*/) {
                   const std::scoped_lock lock(mutex_);
                   waiting_.erase(peer);
                 }},
            kServerLimits) {}

ConsoleAddress ConsoleServer::open(const std::string& host) {
  return {.key = key_, .port = link_.listen(host, 0)};
}

void ConsoleServer::receive(PeerId peer, const std::string& frame) {
  if (frame.size() > kLargestRequest) throw Error("its request is too large");
  if (const std::scoped_lock lock(mutex_); !waiting_.insert(peer).second) {
    throw Error("it did not wait for its reply");
  }
  receiver_(peer, messages::decode<messages::ConsoleRequest>(frame));
}

void ConsoleServer::reply(PeerId peer, const messages::ConsoleReply& reply) {
  if (const std::scoped_lock lock(mutex_); waiting_.erase(peer) == 0) return;
  link_.send(peer, messages::encode(reply));
}

ConsoleClient::ConsoleClient(const ConsoleAddress& address)
    : link_(address.key,
            {.frame = [this](PeerId /*peer*/, const std::string& frame) { note(frame_, frame); },
             .closed = [this](PeerId /*peer*/, const std::string& why) { note(closing_, why); }},
            {.frame_bytes = kLargestReply, .handshake_time = kPatience}),
      job_(link_.connect(address.hosts, address.port)) {}

messages::ConsoleReply ConsoleClient::ask(const messages::ConsoleRequest& request,
                                          const std::function<void()>& check) {
  std::string frame = messages::encode(request);
  if (frame.size() > kLargestRequest) throw InputError("an order cannot be longer than 16 KiB");
  link_.send(job_, std::move(frame));
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, std::chrono::milliseconds(100),
                            [this] { return frame_ || closing_; })) {
    check();
  }
  if (!frame_) throw Error("the job did not answer: " + *closing_);
  return messages::decode<messages::ConsoleReply>(*std::exchange(frame_, std::nullopt));
}

void ConsoleClient::note(std::optional<std::string>& slot, const std::string& text) {
  const std::scoped_lock lock(mutex_);
  slot = text;
  changed_.notify_one();
}

}  // namespace troupe::actors
