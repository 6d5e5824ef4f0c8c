#include "actors/link/link.h"

#include <gmock/gmock.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>
#include <sys/socket.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <future>
#include <mutex>

#include "actors/link/key_only_tls.h"
#include "core/error.h"
#include "tests/support/socket.h"

namespace troupe::actors {
namespace {

using std::chrono::milliseconds;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

constexpr const char* kLoopback = "127.0.0.1";

/// A link that remembers its events.
class Party {
 public:
  explicit Party(const LinkKey& key, const LinkLimits& limits = {})
      : link(
            key,
            {.frame =
                 [this](PeerId peer, const std::string& frame) {
                   if (frame == "poison") throw Error("it sent poison");
                   note(frames_, peer, frame);
                 },
             .closed = [this](PeerId peer, const std::string& why) { note(closings_, peer, why); }},
            limits) {}

  /// All so far, once there are `count`.
  std::vector<std::string> frames(std::size_t count) { return await(frames_, count); }
  std::vector<std::string> closings(std::size_t count) { return await(closings_, count); }
  [[nodiscard]] PeerId last_peer() const { return last_peer_; }

 private:
  void note(std::vector<std::string>& events, PeerId peer, const std::string& text) {
    const std::scoped_lock lock(mutex_);
    events.push_back(text);
    last_peer_ = peer;
    changed_.notify_all();
  }

  std::vector<std::string> await(const std::vector<std::string>& events, std::size_t count) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::seconds(60), [&] { return events.size() >= count; });
    return events;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::string> frames_;
  std::vector<std::string> closings_;
  std::atomic<PeerId> last_peer_ = 0;

 public:
  Link link;
};

std::shared_ptr<SSL_CTX> context_with_certificate() {
  const auto pair = own<EVP_PKEY, EVP_PKEY_free>(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"));
  const auto certificate = own<X509, X509_free>(X509_new());
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), -60);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 3600);
  X509_set_pubkey(certificate.get(), pair.get());
  X509_sign(certificate.get(), pair.get(), nullptr);
  auto context = new_context();
  EXPECT_EQ(SSL_CTX_use_certificate(context.get(), certificate.get()), 1);
  EXPECT_EQ(SSL_CTX_use_PrivateKey(context.get(), pair.get()), 1);
  return context;
}

class LinkTest : public testing::Test {
 protected:
  LinkTest() { std::signal(SIGPIPE, SIG_IGN); }

  void start_server(const LinkLimits& limits = {}) {
    server_.emplace(key_, limits);
    port_ = server_->link.listen(kLoopback, 0);
  }

  /// Shows that the server is unharmed, and that it has been handed nothing else.
  void expect_only_a_good_peer_is_served() {
    Party good(key_);
    good.link.send(good.link.connect({kLoopback}, port_), "good");
    EXPECT_THAT(server_->frames(1), ElementsAre("good"));
  }

  /// Connects with the right key, and sends `bytes` without framing them.
  void send_raw(Socket& socket, const std::string& bytes) {
    const auto context = new_context();
    use_key_only(context.get(), key_);
    socket.connect_to(port_);
    const auto tls = start_tls(context.get(), socket);
    ASSERT_EQ(SSL_connect(tls.get()), 1);
    ASSERT_GT(SSL_write(tls.get(), bytes.data(), static_cast<int>(bytes.size())), 0);
  }

  LinkKey key_ = LinkKey::random();
  std::optional<Party> server_;
  std::uint16_t port_ = 0;
};

TEST_F(LinkTest, KeysDiffer) { EXPECT_NE(key_.bytes, LinkKey::random().bytes); }

TEST_F(LinkTest, CarriesFramesBothWaysInOrder) {
  start_server();
  Party client(key_);
  const PeerId peer = client.link.connect({kLoopback}, port_);
  std::vector<std::string> sent = {"", std::string(LinkLimits{}.frame_bytes, '\0')};
  for (int i = 0; i < 100; ++i) sent.push_back(std::to_string(i));
  for (const std::string& frame : sent) client.link.send(peer, frame);
  EXPECT_TRUE(server_->frames(sent.size()) == sent);

  server_->link.send(server_->last_peer(), "answer");
  EXPECT_THAT(client.frames(1), ElementsAre("answer"));
  server_.reset();
  EXPECT_THAT(client.closings(1), ElementsAre("the connection was closed"));
}

TEST_F(LinkTest, RefusesAKeyThatIsOneBitOff) {
  start_server();
  LinkKey wrong = key_;
  wrong.bytes.back() ^= 1U;
  EXPECT_THAT([&] { Party(wrong).link.connect({kLoopback}, port_); },
              ThrowsMessage<Error>(HasSubstr("the handshake failed")));
  EXPECT_THAT(server_->closings(0), IsEmpty());
  expect_only_a_good_peer_is_served();
}

TEST_F(LinkTest, RefusesAClientWithOrdinaryTls) {
  start_server();
  Socket socket;
  socket.connect_to(port_);
  EXPECT_NE(SSL_connect(start_tls(context_with_certificate().get(), socket).get()), 1);
  expect_only_a_good_peer_is_served();
}

TEST_F(LinkTest, RefusesAServerThatShowsACertificateInsteadOfTheKey) {
  Socket listener;
  const std::uint16_t port = listener.listen_anywhere();
  auto impostor = std::async(std::launch::async, [&] {
    const Socket caller(accept(listener.descriptor, nullptr, nullptr));
    return SSL_accept(start_tls(context_with_certificate().get(), caller).get());
  });
  EXPECT_THAT([&] { Party(key_).link.connect({kLoopback}, port); },
              ThrowsMessage<Error>(HasSubstr("certificate verify failed")));
  EXPECT_NE(impostor.get(), 1);
}

TEST_F(LinkTest, DropsBytesThatAreNotTls) {
  start_server();
  Socket socket;
  socket.connect_to(port_);
  const std::string frame("\x05\0\0\0hello", 9);
  ASSERT_EQ(write(socket.descriptor, frame.data(), frame.size()), 9);
  socket.await_hang_up();
  expect_only_a_good_peer_is_served();
}

TEST_F(LinkTest, DropsASilentCallerAndThenHasRoomForTheNext) {
  start_server({.open_handshakes = 1, .handshake_time = milliseconds(1000)});
  Socket silent;
  silent.connect_to(port_);
  expect_only_a_good_peer_is_served();
  char byte = 0;
  EXPECT_EQ(recv(silent.descriptor, &byte, 1, MSG_DONTWAIT), 0);
}

TEST_F(LinkTest, GivesUpOnASilentServer) {
  Socket listener;
  const std::uint16_t port = listener.listen_anywhere();
  Party client(key_, {.handshake_time = milliseconds(50)});
  EXPECT_THAT([&] { client.link.connect({kLoopback}, port); },
              ThrowsMessage<Error>(HasSubstr("no answer in time")));
}

TEST_F(LinkTest, DropsAPeerThatAnnouncesAnOversizedFrame) {
  start_server();
  Socket socket;
  send_raw(socket, "\xff\xff\xff\xff");
  EXPECT_THAT(server_->closings(1), ElementsAre(HasSubstr("a frame of 4294967295 bytes")));
  expect_only_a_good_peer_is_served();
}

TEST_F(LinkTest, DropsAPeerThatNeverReads) {
  start_server({.backlog_bytes = std::size_t{2} << 20U});
  Socket socket;
  send_raw(socket, std::string("\x02\0\0\0hi", 6));
  ASSERT_THAT(server_->frames(1), ElementsAre("hi"));
  for (int i = 0; i < 64; ++i) server_->link.send(server_->last_peer(), std::string(1 << 20, 'x'));
  EXPECT_THAT(server_->closings(1), ElementsAre("it does not read what is sent"));
}

TEST_F(LinkTest, DropsAPeerWhoseFrameCannotBeUnderstood) {
  start_server();
  Party client(key_);
  const PeerId peer = client.link.connect({kLoopback}, port_);
  client.link.send(peer, "poison");
  client.link.send(peer, "never seen");
  EXPECT_THAT(server_->closings(1), ElementsAre("it sent poison"));
  expect_only_a_good_peer_is_served();
}

TEST_F(LinkTest, KeepsOneOfSeveralAddresses) {
  start_server();
  Party client(key_);
  client.link.send(client.link.connect({kLoopback, kLoopback, kLoopback}, port_), "once");
  EXPECT_THAT(server_->frames(1), ElementsAre("once"));
  EXPECT_THAT(client.closings(0), IsEmpty());
}

TEST_F(LinkTest, ServesMoreCallersThanItGreetsAtOnce) {
  start_server({.open_handshakes = 2});
  Party client(key_);
  std::vector<std::future<PeerId>> calls(20);
  for (auto& call : calls) {
    call = std::async(std::launch::async, [&] { return client.link.connect({kLoopback}, port_); });
  }
  for (auto& call : calls) client.link.send(call.get(), "here");
  EXPECT_EQ(server_->frames(20).size(), 20);
}

}  // namespace
}  // namespace troupe::actors
