#include "actors/link/link.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/endian/buffers.hpp>
#include <deque>
#include <future>
#include <thread>
#include <unordered_map>
#include <utility>

#include "actors/link/key_only_tls.h"
#include "core/error.h"

namespace troupe::actors {
namespace {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;
using FrameLength = boost::endian::little_uint32_buf_t;

/// One type of completion handler, so that Asio's TLS machinery is compiled few times.
using TransferDone = std::function<void(const ErrorCode&, std::size_t)>;

/// One TLS stream of frames, each after its length. Lives on the link's thread.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  /// Gets the reason for a failure, or nothing.
  using Ended = std::function<void(const std::string& problem)>;

  Connection(asio::io_context& io, asio::ssl::context& tls, const LinkLimits& limits)
      : stream_(io, tls), deadline_(io), limits_(limits) {}

  Tcp::socket& socket() { return stream_.next_layer(); }

  /// Unless the handshake succeeds in time, the connection ends.
  void begin(Ended ended) {
    ended_ = std::move(ended);
    deadline_.expires_after(limits_.handshake_time);
    deadline_.async_wait([self = shared_from_this()](const ErrorCode& cancelled) {
      if (!cancelled && !self->authenticated_) self->end("no answer in time");
    });
  }

  void shake_hands(asio::ssl::stream_base::handshake_type side, std::function<void()> succeeded) {
    ErrorCode ignored;
    socket().set_option(Tcp::no_delay(true), ignored);
    stream_.async_handshake(side, [self = shared_from_this(),
                                   succeeded = std::move(succeeded)](const ErrorCode& error) {
      if (error) return self->end("the handshake failed: " + error.message());
      if (!peer_knows_key(self->stream_.native_handle())) return self->end("it lacks the key");
      if (!self->ended_) return;
      self->authenticated_ = true;
      self->deadline_.cancel();
      succeeded();
    });
  }

  void serve(std::function<void(const std::string&)> received, Ended ended) {
    received_ = std::move(received);
    ended_ = std::move(ended);
    read_length();
  }

  void send(std::string frame) {
    const FrameLength length(static_cast<std::uint32_t>(frame.size()));
    frame.insert(frame.begin(), length.data(), length.data() + sizeof length);
    backlog_bytes_ += frame.size();
    if (!outgoing_.empty() && backlog_bytes_ > limits_.backlog_bytes) {
      return end("it does not read what is sent");
    }
    outgoing_.push_back(std::move(frame));
    if (outgoing_.size() == 1) write_next();
  }

  void end(const std::string& problem) {
    ErrorCode ignored;
    socket().close(ignored);
    deadline_.cancel();
    if (const Ended ended = std::exchange(ended_, nullptr)) ended(problem);
  }

 private:
  /// Keeps the connection alive for a transfer, and goes on to `next` if it is still open after.
  TransferDone then(void (Connection::*next)()) {
    return [self = shared_from_this(), next](const ErrorCode& error, std::size_t /*bytes*/) {
      const bool hung_up = error == asio::error::eof || error == asio::ssl::error::stream_truncated;
      if (error) return self->end(hung_up ? "the connection was closed" : error.message());
      if (self->ended_) (*self.*next)();
    };
  }

  void read_length() {
    asio::async_read(stream_, asio::buffer(length_.data(), sizeof length_),
                     then(&Connection::read_frame));
  }

  void read_frame() {
    if (length_.value() > limits_.frame_bytes) {
      return end(fmt::format("it sent a frame of {} bytes, and the limit is {}", length_.value(),
                             limits_.frame_bytes));
    }
    incoming_.resize(length_.value());
    asio::async_read(stream_, asio::buffer(incoming_), then(&Connection::deliver));
  }

  void deliver() {
    try {
      received_(incoming_);
    } catch (const std::exception& error) {
      return end(error.what());
    }
    read_length();
  }

  void write_next() {
    asio::async_write(stream_, asio::buffer(outgoing_.front()), then(&Connection::written));
  }

  void written() {
    backlog_bytes_ -= outgoing_.front().size();
    outgoing_.pop_front();
    if (!outgoing_.empty()) write_next();
  }

  asio::ssl::stream<Tcp::socket> stream_;
  asio::steady_timer deadline_;
  LinkLimits limits_;
  bool authenticated_ = false;
  /// Empty once the connection has ended.
  Ended ended_;
  std::function<void(const std::string&)> received_;
  FrameLength length_{0};
  std::string incoming_;
  std::deque<std::string> outgoing_;
  std::size_t backlog_bytes_ = 0;
};

/// The attempts of one call to `connect`.
struct Race {
  std::promise<PeerId> winner;
  bool won = false;
  std::size_t entrants = 0;
  std::vector<std::string> problems;

  void lose(const std::string& address, const std::string& problem) {
    problems.push_back(address + ": " + problem);
    if (problems.size() < entrants) return;
    winner.set_exception(std::make_exception_ptr(
        Error(fmt::format("cannot connect to {}", fmt::join(problems, "; nor to ")))));
  }
};

}  // namespace

class Link::Hub {
 public:
  Hub(const LinkKey& key, LinkEvents events, const LinkLimits& limits)
      : key_(key), events_(std::move(events)), limits_(limits) {
    use_key_only(tls_.native_handle(), key_);
    thread_ = std::thread([this] {
      const auto keep_running = asio::make_work_guard(io_);
      io_.run();
    });
  }

  ~Hub() {
    io_.stop();
    thread_.join();
  }

  Hub(const Hub&) = delete;
  Hub& operator=(const Hub&) = delete;

  std::uint16_t listen(const std::string& host, std::uint16_t port) {
    try {
      const Tcp::endpoint place = *resolve(host, port).begin();
      acceptor_ = Tcp::acceptor(io_, place);
    } catch (const boost::system::system_error& error) {
      throw IoError(fmt::format("cannot listen on {} port {}", host, port), error.code());
    }
    const std::uint16_t bound = acceptor_.local_endpoint().port();
    post([this] { accept_if_room(); });
    return bound;
  }

  PeerId connect(const std::vector<std::string>& hosts, std::uint16_t port) {
    if (hosts.empty()) throw Error("there is no address to connect to");
    const auto race = std::make_shared<Race>();
    race->entrants = hosts.size();
    std::future<PeerId> winner = race->winner.get_future();
    for (const std::string& host : hosts) post([=, this] { enter(race, host, port); });
    return winner.get();
  }

  void send(PeerId peer, std::string frame) {
    post([this, peer, frame = std::move(frame)]() mutable {
      const auto found = peers_.find(peer);
      if (found == peers_.end()) return;
      const std::shared_ptr<Connection> connection = found->second;  // Sending may drop the peer.
      connection->send(std::move(frame));
    });
  }

 private:
  void post(std::function<void()> work) { asio::post(io_, std::move(work)); }

  Tcp::resolver::results_type resolve(const std::string& host, std::uint16_t port) {
    return Tcp::resolver(io_).resolve(host, std::to_string(port), Tcp::resolver::numeric_service);
  }

  void enter(const std::shared_ptr<Race>& race, const std::string& host, std::uint16_t port) {
    const auto connection = std::make_shared<Connection>(io_, tls_, limits_);
    connection->begin([=](const std::string& problem) {
      race->lose(fmt::format("{} port {}", host, port), problem);
    });
    const auto authenticated = [=, this] {
      if (std::exchange(race->won, true)) return connection->end("another address answered");
      race->winner.set_value(admit(connection));
    };
    const auto connected = [=](const ErrorCode& error, const Tcp::endpoint& /*place*/) {
      if (error) return connection->end(error.message());
      connection->shake_hands(asio::ssl::stream_base::client, authenticated);
    };
    try {
      asio::async_connect(connection->socket(), resolve(host, port), connected);
    } catch (const boost::system::system_error& error) {
      connection->end(error.code().message());
    }
  }

  void accept_if_room() {
    if (accepting_ || handshakes_ >= limits_.open_handshakes) return;
    accepting_ = true;
    const auto connection = std::make_shared<Connection>(io_, tls_, limits_);
    acceptor_.async_accept(connection->socket(), [this, connection](const ErrorCode& error) {
      if (error) return accept_later();
      greet(connection);
      accepting_ = false;
      accept_if_room();
    });
  }

  /// Accepting fails at once, again and again, while the process is out of file descriptors.
  void accept_later() {
    pause_.expires_after(std::chrono::seconds(1));
    pause_.async_wait([this](const ErrorCode& /*cancelled*/) {
      accepting_ = false;
      accept_if_room();
    });
  }

  void greet(const std::shared_ptr<Connection>& connection) {
    ++handshakes_;
    const auto make_room = [this] {
      --handshakes_;
      accept_if_room();
    };
    connection->begin([=](const std::string& /*problem*/) { make_room(); });
    connection->shake_hands(asio::ssl::stream_base::server, [=, this] {
      if (peers_.size() >= limits_.peers) return connection->end("there are too many peers");
      admit(connection);
      make_room();
    });
  }

  PeerId admit(const std::shared_ptr<Connection>& connection) {
    const PeerId peer = ++last_peer_;
    peers_.emplace(peer, connection);
    connection->serve([this, peer](const std::string& frame) { events_.frame(peer, frame); },
                      [this, peer](const std::string& problem) {
                        peers_.erase(peer);
                        events_.closed(peer, problem);
                      });
    return peer;
  }

  LinkKey key_;
  LinkEvents events_;
  LinkLimits limits_;
  asio::ssl::context tls_{asio::ssl::context::tls};
  asio::io_context io_{1};
  Tcp::acceptor acceptor_{io_};
  asio::steady_timer pause_{io_};
  bool accepting_ = false;
  int handshakes_ = 0;
  PeerId last_peer_ = 0;
  std::unordered_map<PeerId, std::shared_ptr<Connection>> peers_;
  std::thread thread_;
};

Link::Link(const LinkKey& key, LinkEvents events, const LinkLimits& limits)
    : hub_(std::make_unique<Hub>(key, std::move(events), limits)) {}

Link::~Link() = default;

std::uint16_t Link::listen(const std::string& host, std::uint16_t port) {
  // The usual soft limit, 1,024, is below the number of ranks in a large job.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  return hub_->listen(host, port);
}

PeerId Link::connect(const std::vector<std::string>& hosts, std::uint16_t port) {
  return hub_->connect(hosts, port);
}

void Link::send(PeerId peer, std::string frame) { hub_->send(peer, std::move(frame)); }

}  // namespace troupe::actors
