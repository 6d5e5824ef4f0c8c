#pragma once

#include <gtest/gtest.h>
#include <netinet/in.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdint>
#include <memory>

namespace troupe {

/// A plain blocking socket on loopback, for peers that do not play by the link's rules.
class Socket {
 public:
  explicit Socket(int opened = socket(AF_INET, SOCK_STREAM, 0)) : descriptor(opened) {}
  ~Socket() { close(descriptor); }
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;

  void connect_to(std::uint16_t port) {
    address_.sin_port = htons(port);
    ASSERT_EQ(connect(descriptor, address(), sizeof address_), 0);
  }

  std::uint16_t listen_anywhere() {
    socklen_t size = sizeof address_;
    EXPECT_EQ(bind(descriptor, address(), size), 0);
    EXPECT_EQ(listen(descriptor, 1), 0);
    getsockname(descriptor, address(), &size);
    return ntohs(address_.sin_port);
  }

  void await_hang_up() const {
    for (char byte = 0; read(descriptor, &byte, 1) > 0;) {
    }
  }

  const int descriptor;

 private:
  sockaddr* address() { return reinterpret_cast<sockaddr*>(&address_); }

  sockaddr_in address_{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

template <class T, void (*Free)(T*)>
std::shared_ptr<T> own(T* object) {
  return {object, Free};
}

inline std::shared_ptr<SSL_CTX> new_context() {
  return own<SSL_CTX, SSL_CTX_free>(SSL_CTX_new(TLS_method()));
}

inline std::shared_ptr<SSL> start_tls(SSL_CTX* context, const Socket& socket) {
  auto tls = own<SSL, SSL_free>(SSL_new(context));
  SSL_set_fd(tls.get(), socket.descriptor);
  return tls;
}

}  // namespace troupe
