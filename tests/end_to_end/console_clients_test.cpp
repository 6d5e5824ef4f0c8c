// Who is at the other end: a person at a terminal, a script, and clients that break the rules.
#include <poll.h>
#include <pty.h>

#include <array>
#include <csignal>
#include <deque>
#include <random>
#include <sstream>
#include <thread>

#include "actors/console_link.h"
#include "actors/link/key_only_tls.h"
#include "checkpoint/names.h"
#include "tests/end_to_end/steered_run.h"
#include "tests/support/socket.h"

namespace troupe {
namespace {

/// The console on a pseudo-terminal that is its controlling one, so that Ctrl-C is a signal.
class Terminal {
 public:
  explicit Terminal(const Path& run)
      : process_(Arguments{"sh", "-c", R"(exec setsid -cw "$@" <>"$0" >&0 2>&0)", open_pair()} +
                     troupe_command({"console", run}),
                 {"TERM=xterm"}) {}
  ~Terminal() {
    close(near_end_);
    close(far_end_);
  }
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;

  /// Types at the next prompt.
  void enter(const std::string& keys) {
    await("troupe> ");
    // The prompt is printed before the terminal leaves line mode.
    wait_until("the editor to listen", [&] {
      termios mode{};
      return tcgetattr(far_end_, &mode) == 0 && (mode.c_lflag & ICANON) == 0;
    });
    type(keys);
  }

  void type(const std::string& keys) const {
    ASSERT_EQ(write(near_end_, keys.data(), keys.size()), std::ssize(keys));
  }

  /// Returns what was shown before `text`, since the last call.
  std::string await(const std::string& text) {
    while (screen_.find(text) == std::string::npos) {
      pollfd output{.fd = near_end_, .events = POLLIN};
      std::array<char, 4096> bytes{};
      const ssize_t size =
          poll(&output, 1, 30'000) == 1 ? read(near_end_, bytes.data(), bytes.size()) : 0;
      if (size <= 0) throw Error("there is no '" + text + "' in:\n" + screen_);
      screen_.append(bytes.data(), size);
    }
    std::string before = screen_.substr(0, screen_.find(text));
    screen_.erase(0, before.size() + text.size());
    return before;
  }

  int exit_code() { return process_.wait().code; }

 private:
  std::string open_pair() {
    const winsize size{.ws_row = 30, .ws_col = 100};
    std::array<char, 256> name{};
    EXPECT_EQ(openpty(&near_end_, &far_end_, name.data(), nullptr, &size), 0);
    return name.data();
  }

  int near_end_ = -1;
  int far_end_ = -1;
  std::string screen_;
  Process process_;
};

TEST(ConsoleInATerminal, CompletesRemembersHelpsAndDraws) {
  SteeredRun run;
  run.launch();
  run.await_steps(20);
  {
    Terminal terminal(run.dir());
    terminal.enter("help\n");
    terminal.await("save [--pin TEXT]");
    terminal.enter("p\t");
    terminal.await("pin  policy  pause");
    terminal.enter("o\tkeep_e\t70000\n");
    terminal.await("keep_every=70000\r\nkeep_dataset");
    terminal.enter("nonsense\n");
    terminal.await("unknown command 'nonsense'");
    terminal.enter("sa\t--pin 'two words'\n");
    terminal.await("saved and pinned");
    terminal.enter("watch --every 0.1\n");
    terminal.await("\x1b[2J");
    const std::string picture = terminal.await("\x1b[2J");
    EXPECT_THAT(picture, testing::ContainsRegex("running  step [0-9]+/100000000  loss"));
    EXPECT_GE(count_of(picture, "*"), 20) << picture;
    terminal.type("\x03");
    terminal.enter("ls\n");
    terminal.await("pinned: two words");
    terminal.enter("\x04");
    EXPECT_EQ(terminal.exit_code(), 0);
  }
  Terminal again(run.dir());
  again.enter("\x1b[A\n");
  again.await("pinned: two words");
  again.enter("quit\n");
  EXPECT_EQ(again.exit_code(), 0);
  run.await_steps(1);
}

TEST(ConsoleInAPipe, EndsAtTheFirstError) {
  const SteeredRun run;
  run.ask({"status"});
  const Outcome outcome =
      Process(Arguments{"sh", "-c", R"(printf 'status\r\n\nsave\nstop\n' | "$@")", "sh"} +
              troupe_command({"console", run.dir()}))
          .wait();
  expect_failure(outcome, 1, "needs a running job");
  EXPECT_THAT(outcome.out, HasSubstr("is queued"));
  EXPECT_EQ(run.ask({"status"})["will_stop"], false);
}

class UnrulyClients : public testing::Test {
 protected:
  UnrulyClients() {
    std::signal(SIGPIPE, SIG_IGN);
    run.launch();
    run.await_steps(50);
    address = actors::ConsoleAddress::from_text(contents(run.dir() / checkpoint::kConsoleFile));
    actors::use_key_only(context.get(), address.key);
    bytes_before_ = resident_bytes();
  }

  void TearDown() override {
    run.await_steps(5);
    EXPECT_LT(resident_bytes() - bytes_before_, allowed_growth);
    run.ask({"stop"});
    EXPECT_EQ(run.job().wait().code, 0);
  }

  std::shared_ptr<SSL> shake_hands(Socket& socket) const {
    socket.connect_to(address.port);
    std::shared_ptr<SSL> tls = start_tls(context.get(), socket);
    EXPECT_EQ(SSL_connect(tls.get()), 1);
    return tls;
  }

  static bool send(SSL* tls, const std::string& frame, std::uint32_t claimed_size) {
    std::string bytes;
    for (const unsigned shift : {0, 8, 16, 24}) bytes += static_cast<char>(claimed_size >> shift);
    bytes += frame;
    return SSL_write(tls, bytes.data(), static_cast<int>(bytes.size())) > 0;
  }

  SteeredRun run;
  actors::ConsoleAddress address;
  std::shared_ptr<SSL_CTX> context = new_context();
  std::int64_t allowed_growth = 8 << 20;

 private:
  std::int64_t resident_bytes() {
    std::istringstream pages(contents("/proc/" + std::to_string(run.job().pid()) + "/statm"));
    std::int64_t resident = 0;
    pages >> resident >> resident;
    return resident * getpagesize();
  }

  std::int64_t bytes_before_ = 0;
};

TEST_F(UnrulyClients, NeedTheKeyThatOnlyTheOwnerCanRead) {
  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(run.dir() / checkpoint::kConsoleFile).permissions(),
            perms::owner_read | perms::owner_write);
  ASSERT_THAT(address.hosts, ElementsAre("127.0.0.1"));
  actors::ConsoleAddress wrong = address;
  wrong.key = actors::LinkKey::random();
  EXPECT_THROW(actors::ConsoleClient{wrong}, Error);
}

TEST_F(UnrulyClients, AreDroppedForNoiseOrSilence) {
  Socket silent;
  silent.connect_to(address.port);
  std::mt19937 generator(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int round = 0; round < 50; ++round) {
    std::string noise(4096, '\0');
    for (char& byte : noise) byte = static_cast<char>(generator());
    Socket plain;
    plain.connect_to(address.port);
    ASSERT_GT(write(plain.descriptor, noise.data(), noise.size()), 0);
    Socket keyed;
    send(shake_hands(keyed).get(), noise, noise.size());
    keyed.await_hang_up();
  }
  Socket oversized;
  send(shake_hands(oversized).get(), "x", 0xFFFFFFFF);
  oversized.await_hang_up();
  silent.await_hang_up();
}

TEST_F(UnrulyClients, AreDroppedForNeverReading) {
  const std::string request = messages::encode(messages::ConsoleRequest());
  for (const int pause_us : {0, 2000}) {
    Socket socket;
    const std::shared_ptr<SSL> tls = shake_hands(socket);
    while (send(tls.get(), request, request.size())) {
      std::this_thread::sleep_for(std::chrono::microseconds(pause_us));
    }
  }
}

TEST_F(UnrulyClients, AreAllServedWhenTwoHundredComeAtOnce) {
  allowed_growth = 40 << 20;  // Their TLS buffers, which the next two hundred use again.
  const std::string request = messages::encode(messages::ConsoleRequest());
  for (int wave = 0; wave < 3; ++wave) {
    std::deque<Socket> sockets(200);
    std::vector<std::shared_ptr<SSL>> clients;
    clients.reserve(sockets.size());
    for (Socket& socket : sockets) clients.push_back(shake_hands(socket));
    for (const auto& tls : clients) ASSERT_TRUE(send(tls.get(), request, request.size()));
    for (const auto& tls : clients) {
      char byte = 0;
      ASSERT_EQ(SSL_read(tls.get(), &byte, 1), 1);
    }
    sockets.clear();
    run.await_steps(1);
  }
}

}  // namespace
}  // namespace troupe
