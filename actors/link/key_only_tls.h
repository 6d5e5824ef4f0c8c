// TLS 1.3 in which knowing the job's key is the only way in, for clients and servers alike.
#pragma once

#include <openssl/types.h>

#include "actors/link/link_key.h"

namespace troupe::actors {

/// Makes `context` offer and accept `key`, and trust no certificate. `key` must outlive it.
void use_key_only(SSL_CTX* context, LinkKey& key);

/// Whether a finished handshake proved that the peer knows the key.
bool peer_knows_key(const SSL* connection);

}  // namespace troupe::actors
