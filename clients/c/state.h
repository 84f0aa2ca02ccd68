// The state of a client and of its calls. The files that work on it depend on each other one way:
// methods and generation; arguments; tensors/; client; dispatch; reconnect; call; channel.
#ifndef TD_CLIENT_STATE_H
#define TD_CLIENT_STATE_H

#include "clients/c/channel.h"
#include "clients/c/reply.h"
#include "clients/c/retry.h"

// A call is spare, to be used again under the same id, once it has ended and been released.
struct tensord_call {
    tensord_client *client;
    uint32_t id;
    uint64_t uses;
    bool is_open;
    bool is_tensor;
    bool is_collected; // someone has seen how it ended, or does not care
    bool is_released;
    bool is_cancelled;
    bool is_diverted; // the response's last bytes went to `sink`, and are not in the response
    void *sink;
    size_t sink_size;
    td_link chunks;         // not yet handed out
    td_reply *chunk;        // the last one handed out
    td_reply *response;     // NULL if the call failed without one
    tensord_error *failure; // why it did; NULL too if there was no memory to say
    td_retry retry;
    td_link held; // in the client's list, while it waits for the next connection
    tensord_call *next_spare;
};

// One use of a call, which can be awaited even after its release. Zeroed, it has ended.
typedef struct {
    tensord_call *call;
    uint64_t use;
} td_call_ref;

typedef enum {
    TD_PHASE_SERVING,
    TD_PHASE_DRAINING,  // the daemon is exiting: open calls finish, and new ones are held
    TD_PHASE_DOWN,      // there is no connection
    TD_PHASE_HANDSHAKE, // there is a new one, on which no daemon has answered yet
    TD_PHASE_ENDED,     // there is none, and will be none
} td_phase;

// Times are in the milliseconds of td_now_ms. Zeroed, it never reconnects.
typedef struct {
    int64_t timeout_ms;
    int64_t retries;
    char *token; // as the options gave them
    char *token_file;

    td_phase phase;
    td_link held;       // the calls that wait for the next connection
    int64_t give_up_at; // 0 until the first attempt
    int64_t pause_ms;
    int64_t wake_at; // for the next attempt, or the end of the wait for the handshake
} td_reconnection;

typedef struct {
    char *memory;
    size_t size;
    char name[24]; // empty if the daemon does not share it
} td_share;

typedef struct {
    bool may_share;
    td_share *items;
    size_t count;
    size_t capacity;
    uint64_t made;
    char *staging; // the library's own, among the items; NULL until it is needed, or if refused
    bool has_tried_staging;
} td_shares;

#define TD_SLOT_COUNT 4 // ranges of a tensor that are in flight together

struct tensord_client {
    td_channel channel;
    td_reconnection reconnection;
    tensord_error failure; // why the last connection that served ended
    size_t request_start;  // in channel.out
    const char *request_method;
    bool is_corked;

    tensord_call **calls; // by id
    size_t call_count;
    size_t call_capacity;
    tensord_call *spare;
    size_t open_calls;
    size_t held_calls; // among those

    // For tensor calls.
    size_t open_tensor_calls;
    size_t call_limit;         // the daemon's; 0 until it has been asked
    size_t message_room;       // the bytes of tensors that fit in a message
    tensord_error uncollected; // the first failure since the last sync that nobody saw
    tensord_error loss;        // of the tensors of a connection, until the program has accepted it
    td_shares regions;
    td_call_ref slots[TD_SLOT_COUNT]; // the last call for each slot of the staging region
    size_t next_slot;
};

#endif
