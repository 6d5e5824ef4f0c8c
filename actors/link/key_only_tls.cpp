#include "actors/link/key_only_tls.h"

#include <openssl/rand.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>

#include "core/error.h"

namespace troupe::actors {
namespace {

constexpr std::array<unsigned char, 6> kIdentity = {'t', 'r', 'o', 'u', 'p', 'e'};
constexpr const char* kSuiteName = "TLS_AES_128_GCM_SHA256";
constexpr std::array<unsigned char, 2> kSuiteId = {0x13, 0x01};

/// Asio keeps its own pointer in the "app data" slot.
int key_slot() {
  static const int slot = SSL_CTX_get_ex_new_index(0, nullptr, nullptr, nullptr, nullptr);
  return slot;
}

/// OpenSSL takes a pre-shared key in the form of a session to resume. Null on failure.
SSL_SESSION* new_key_session(SSL* connection) {
  const auto& key =
      *static_cast<const LinkKey*>(SSL_CTX_get_ex_data(SSL_get_SSL_CTX(connection), key_slot()));
  const SSL_CIPHER* suite = SSL_CIPHER_find(connection, kSuiteId.data());
  std::unique_ptr<SSL_SESSION, decltype(&SSL_SESSION_free)> session(SSL_SESSION_new(),
                                                                    SSL_SESSION_free);
  const bool made =
      session && suite != nullptr &&
      SSL_SESSION_set1_master_key(session.get(), key.bytes.data(), key.bytes.size()) == 1 &&
      SSL_SESSION_set1_id_context(session.get(), kIdentity.data(), kIdentity.size()) == 1 &&
      SSL_SESSION_set_cipher(session.get(), suite) == 1 &&
      SSL_SESSION_set_protocol_version(session.get(), TLS1_3_VERSION) == 1;
  return made ? session.release() : nullptr;
}

int offer_key(SSL* connection, const EVP_MD* /*digest*/, const unsigned char** identity,
              std::size_t* identity_size, SSL_SESSION** session) {
  *identity = kIdentity.data();
  *identity_size = kIdentity.size();
  *session = new_key_session(connection);
  return *session == nullptr ? 0 : 1;
}

int find_key(SSL* connection, const unsigned char* identity, std::size_t identity_size,
             SSL_SESSION** session) {
  if (!std::ranges::equal(std::span(identity, identity_size), kIdentity)) return 0;
  *session = new_key_session(connection);
  return *session == nullptr ? 0 : 1;
}

}  // namespace

LinkKey LinkKey::random() {
  LinkKey key;
  if (RAND_priv_bytes(key.bytes.data(), static_cast<int>(key.bytes.size())) != 1) {
    throw Error("cannot draw a random key for the link between ranks");
  }
  return key;
}

void use_key_only(SSL_CTX* context, LinkKey& key) {
  const bool set =
      SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
      SSL_CTX_set_ciphersuites(context, kSuiteName) == 1 &&
      SSL_CTX_set_session_id_context(context, kIdentity.data(), kIdentity.size()) == 1 &&
      SSL_CTX_set_num_tickets(context, 0) == 1 &&
      SSL_CTX_set_ex_data(context, key_slot(), &key) == 1;
  if (!set) throw Error("this OpenSSL cannot do TLS 1.3 with a pre-shared key");
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  // The trust store is empty, so a server that answers with a certificate fails the handshake.
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  SSL_CTX_set_psk_use_session_callback(context, offer_key);
  SSL_CTX_set_psk_find_session_callback(context, find_key);
}

bool peer_knows_key(const SSL* connection) { return SSL_session_reused(connection) == 1; }

}  // namespace troupe::actors
