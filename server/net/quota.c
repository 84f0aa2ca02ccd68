// Counts each user's connections, and chooses which one gives way.
#include "server/net/quota.h"

#include "proto/core/alloc.h"
#include "server/net/identity.h"

void td_quota_init(td_quota *quota, uint64_t limit, td_eviction_handler *evict)
{
    *quota = (td_quota){.limit = limit, .evict = evict, .strangers.identity = TD_NO_IDENTITY};
    td_list_init(&quota->users);
    td_list_init(&quota->strangers.slots);
}

void td_quota_release(td_quota *quota, td_quota_slot *slot)
{
    td_quota_user *user = slot->user;

    if (!user) {
        return;
    }
    slot->user = NULL;
    td_list_remove(&slot->link);
    user->count--;
    if (user == &quota->strangers) {
        return;
    }
    quota->count--;
    if (user->count == 0) {
        td_list_remove(&user->link);
        td_free(user);
    }
}

static void evict(td_quota *quota, td_link *link, const td_error *reason)
{
    td_quota_slot *slot = TD_CONTAINER_OF(link, td_quota_slot, link);

    td_quota_release(quota, slot);
    quota->evict(slot, reason);
}

static void add(td_quota_user *user, td_quota_slot *slot)
{
    slot->user = user;
    td_list_append(&user->slots, &slot->link);
    user->count++;
}

static void add_stranger(td_quota *quota, td_quota_slot *slot)
{
    td_error reason;

    if (quota->strangers.count >= quota->limit) {
        td_error_set(&reason, TD_BUSY,
                     "%s connections have shown no token, the limit (max_connections), and this "
                     "is the oldest",
                     td_count_text((int64_t)quota->limit).text);
        evict(quota, quota->strangers.slots.next, &reason);
    }
    add(&quota->strangers, slot);
}

// Clients whose users are unknown might all be one, and so they count as one.
static bool is_of(const td_quota_user *user, uint64_t identity)
{
    return user->identity == identity ||
           (td_identity_is_unknown(user->identity) && td_identity_is_unknown(identity));
}

static td_quota_user *find_user(const td_quota *quota, uint64_t identity)
{
    TD_LIST_EACH (link, &quota->users) {
        if (is_of(TD_CONTAINER_OF(link, td_quota_user, link), identity)) {
            return TD_CONTAINER_OF(link, td_quota_user, link);
        }
    }
    return NULL;
}

// For a user that has `held` connections. The newest goes, as it has the least to lose.
static td_status make_room(td_quota *quota, size_t held, td_error *error)
{
    td_quota_user *largest = TD_CONTAINER_OF(quota->users.next, td_quota_user, link);
    td_error reason;

    TD_LIST_EACH (link, &quota->users) {
        td_quota_user *user = TD_CONTAINER_OF(link, td_quota_user, link);
        largest = user->count > largest->count ? user : largest;
    }
    if (largest->count <= held + 1) {
        return td_fail(error, TD_BUSY, "the daemon has %s connections, the limit (max_connections)",
                       td_count_text((int64_t)quota->count).text);
    }
    td_error_set(&reason, TD_BUSY,
                 "this user has %s of the daemon's %s connections (max_connections), and another "
                 "user needs one",
                 td_count_text((int64_t)largest->count).text,
                 td_count_text((int64_t)quota->count).text);
    evict(quota, largest->slots.previous, &reason);
    return TD_OK;
}

td_status td_quota_take(td_quota *quota, td_quota_slot *slot, uint64_t identity, td_error *error)
{
    if (slot->user && is_of(slot->user, identity)) {
        return TD_OK;
    }
    td_quota_release(quota, slot);
    if (identity == TD_NO_IDENTITY) {
        add_stranger(quota, slot);
        return TD_OK;
    }
    td_quota_user *user = find_user(quota, identity);

    if (quota->count >= quota->limit) {
        TD_TRY(make_room(quota, user ? user->count : 0, error));
    }
    if (!user) {
        user = TD_NEW(td_quota_user, 1);
        if (!user) {
            return td_fail_memory(error);
        }
        user->identity = identity;
        td_list_init(&user->slots);
        td_list_append(&quota->users, &user->link);
    }
    add(user, slot);
    quota->count++;
    return TD_OK;
}
