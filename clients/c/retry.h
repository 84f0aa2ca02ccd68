// What it takes to send a call again. A stream is repeated from its start: what it had already
// given is compared with the repeat and dropped, so no token comes twice, and no two samples or
// models mix.
#ifndef TD_CLIENT_RETRY_H
#define TD_CLIENT_RETRY_H

#include "clients/c/reply.h"
#include "proto/wire/pack.h"

// All that a stream has given of one thing.
typedef struct {
    td_buffer bytes;
    size_t at; // how far this attempt has come
} td_stream_record;

enum {
    TD_RECORD_TEXT,
    TD_RECORD_REASONING,
    TD_RECORD_CALLS,  // the id, the name and the arguments of each in turn
    TD_RECORD_TOKENS, // as int64_t
    TD_RECORD_COUNT,
};

// Zeroed, the call is never repeated.
typedef struct {
    td_buffer request;
    int64_t retries; // that are left
    td_stream_record records[TD_RECORD_COUNT];
    td_buffer fingerprint; // of the model that began the stream
    bool has_other_model;
    bool has_diverged; // an attempt differed from those before it
} td_retry;

// Whether the method changes nothing in the daemon, and reads nothing that a connection keeps.
bool td_is_retryable(const char *method);

// Spends a retry, if there is one.
bool td_retry_rewind(td_retry *retry);

// Takes out of the chunk what the stream has had, and returns whether to pass the rest on.
bool td_retry_admit(td_retry *retry, td_reply *chunk);

// Whether this attempt has yet to repeat some of the earlier ones.
bool td_retry_is_behind(const td_retry *retry);

void td_retry_free(td_retry *retry);

#endif
