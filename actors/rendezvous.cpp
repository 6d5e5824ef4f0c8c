#include "actors/rendezvous.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <iterator>
#include <memory>
#include <sstream>

#include "training/together.h"

namespace troupe::actors {
namespace {

constexpr const char* kLoopback = "127.0.0.1";
constexpr const char* kEveryInterface = "0.0.0.0";

/// Host names often lead to loopback or to a network that compute nodes are not on, so other hosts
/// are given every address and try them all.
std::vector<std::string> outward_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) {
    throw IoError("cannot list this host's addresses", {errno, std::generic_category()});
  }
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<std::string> addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const bool outward = (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP;
    if (!outward || entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    std::array<char, INET_ADDRSTRLEN> text{};
    const auto* address = reinterpret_cast<const sockaddr_in*>(entry->ifa_addr);
    addresses.emplace_back(inet_ntop(AF_INET, &address->sin_addr, text.data(), text.size()));
  }
  return addresses;
}

std::string host_to_listen_on(const std::string& listen, bool one_host) {
  if (!listen.empty()) return listen;
  return one_host ? kLoopback : kEveryInterface;
}

bool is_every_interface(const std::string& host) { return host == kEveryInterface || host == "::"; }

/// Returns the port, and then the addresses to try.
std::string open_to_ranks(Link& server, const std::string& listen, bool one_host) {
  const std::string host = host_to_listen_on(listen, one_host);
  std::vector<std::string> addresses = {host};
  if (is_every_interface(host)) {
    addresses = one_host ? std::vector<std::string>{kLoopback} : outward_addresses();
  }
  try {
    return fmt::format("{} {}", server.listen(host, 0), fmt::join(addresses, " "));
  } catch (const IoError& error) {
    throw InputError(std::string(error.what()) + "; run.listen takes an address of rank 0's host");
  }
}

}  // namespace

LinkKey agree_on_key(compute::Communicator& communicator) {
  const std::string bytes = training::from_first_rank(communicator, [] {
    const LinkKey drawn = LinkKey::random();
    return std::string(drawn.bytes.begin(), drawn.bytes.end());
  });
  LinkKey key;
  std::copy_n(bytes.begin(), key.bytes.size(), key.bytes.begin());
  return key;
}

PeerId rendezvous(compute::Communicator& communicator, Link* server, Link& client,
                  const std::string& listen) {
  const compute::RankPlace place = communicator.place();
  std::istringstream directions(training::from_first_rank(communicator, [&] {
    return open_to_ranks(*server, listen, place.local_size == place.size);
  }));
  std::uint16_t port = 0;
  directions >> port;
  const std::vector<std::string> addresses(std::istream_iterator<std::string>(directions), {});

  PeerId coordinator = 0;
  training::together(communicator, [&] { coordinator = client.connect(addresses, port); });
  return coordinator;
}

ConsoleAddress open_to_consoles(ConsoleServer& server, const std::string& listen,
                                compute::RankPlace place) {
  const std::string host = host_to_listen_on(listen, place.local_size == place.size);
  ConsoleAddress address = server.open(host);
  if (is_every_interface(host)) address.hosts = outward_addresses();
  if (address.hosts.empty()) address.hosts = {is_every_interface(host) ? kLoopback : host};
  return address;
}

}  // namespace troupe::actors
