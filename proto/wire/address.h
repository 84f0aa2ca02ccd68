// The addresses that the daemon listens on and clients connect to.
#ifndef TD_WIRE_ADDRESS_H
#define TD_WIRE_ADDRESS_H

#include <sys/un.h>

#include "proto/core/base.h"
#include "proto/core/status.h"

// Where the system service listens. Clients try TENSORD_ADDRESS, else the default and then this.
#define TD_SYSTEM_ADDRESS "unix:/run/tensord/tensord.sock"

typedef struct {
    enum {
        TD_ADDRESS_UNIX,
        TD_ADDRESS_TCP,
    } kind;
    char path[sizeof(((struct sockaddr_un *)0)->sun_path)];
    char host[256]; // a name or a number; IPv6 without its brackets
    uint16_t port;  // to a listener, 0 is any free port
    bool is_tls;    // TCP to a proxy that speaks TLS
} td_address;

// Reads "unix:PATH", "tcp:HOST:PORT" or "tcp:[IPV6]:PORT".
td_status td_address_parse(td_address *address, const char *text, td_error *error);

// The same for a client, which may also connect to "tls:HOST:PORT".
td_status td_address_parse_peer(td_address *address, const char *text, td_error *error);

// Where a user's own daemon listens: tensord.sock in $XDG_RUNTIME_DIR or, where that is unset, in
// the private folder.
td_status td_address_default(td_address *address, td_error *error);

typedef struct {
    char text[272];
} td_address_string;

// /tmp/tensord-UID. Anyone could have made it: trust it only if this user owns it.
td_address_string td_address_private_folder(void);
bool td_address_is_in_private_folder(const td_address *address);

// The address as td_address_parse_peer reads it.
td_address_string td_address_text(const td_address *address);

#endif
