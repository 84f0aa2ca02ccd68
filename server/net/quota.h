// Shares max_connections among users. One user may have them all while nobody else needs one. When
// they are all taken, the user with the most gives way to one with fewer. All on the loop's thread.
//
// Connections that have yet to show a token are counted apart, and the oldest gives way to a new
// one. So strangers cannot keep out the clients that have a token.
#ifndef TD_SERVER_QUOTA_H
#define TD_SERVER_QUOTA_H

#include "proto/core/base.h"
#include "proto/core/list.h"
#include "proto/core/status.h"

typedef struct {
    td_link link;
    uint64_t identity;
    td_link slots; // oldest first
    size_t count;
} td_quota_user;

// One connection's place. It starts zeroed.
typedef struct {
    td_link link;
    td_quota_user *user; // NULL while it has no place
} td_quota_slot;

// Closes a connection that has lost its place.
typedef void td_eviction_handler(td_quota_slot *slot, const td_error *reason);

typedef struct {
    uint64_t limit;
    td_eviction_handler *evict;
    td_link users;
    size_t count; // of their slots
    td_quota_user strangers;
} td_quota;

void td_quota_init(td_quota *quota, uint64_t limit, td_eviction_handler *evict);

// Counts the connection as that user's from now on. If it fails, the slot has no place.
td_status td_quota_take(td_quota *quota, td_quota_slot *slot, uint64_t identity, td_error *error);

void td_quota_release(td_quota *quota, td_quota_slot *slot); // it may have no place

#endif
