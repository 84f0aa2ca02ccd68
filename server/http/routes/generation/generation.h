// What the routes that generate text share: the calls of a request, and its usage. Each choice is
// one job. To echo log-probabilities, a prompt's first choice scores it too.
#ifndef TD_SERVER_HTTP_ROUTES_GENERATION_H
#define TD_SERVER_HTTP_ROUTES_GENERATION_H

#include "server/http/request.h"

// A chat has one, which is empty: its messages are in the spec.
typedef struct {
    td_prompt prompt;
    size_t characters; // of a text
    td_call *scorer;   // the call that has its log-probabilities, once that has reported
    size_t choices_written;
    bool is_counted; // in the usage
} td_generation_prompt;

typedef struct {
    td_generation_prompt *prompt;
    td_call *call;  // once it has reported, and until it is written in full
    td_link in_due; // while it has something to write
    bool has_begun; // to be written
    size_t listed;  // entries of its log-probabilities, while it is written in several parts

    size_t offset; // of its next token, in characters from the start of the prompt
    int owed;      // bytes that the last of those characters still lacks
} td_choice;

typedef struct {
    size_t prompt_tokens;
    size_t cached_tokens; // of a chat: the least of its choices', since they find each other's
    size_t completion_tokens;
    size_t reasoning_tokens; // of the choices that have finished
} td_usage;

// A route's state is this, or starts with it.
typedef struct {
    // What was asked for.
    td_call_spec spec; // of every choice, but for its prompt and its seed
    td_generation_prompt *prompts;
    size_t prompt_count;
    int64_t n;
    bool echo;
    bool return_token_ids;
    bool include_usage;
    bool continuous_usage_stats;

    // The calls are numbered as the choices are, prompt by prompt.
    td_choice *choices;
    size_t choice_count;
    size_t calls_started;
    size_t calls_finished;
    uint64_t started_at; // by td_now_ms

    td_link due; // choices of a stream that have news
    size_t choices_written;
    td_usage usage;
    char id[33];
    long long created;
} td_generation;

// Makes room for the prompts, and for `n` choices of each. On any thread.
td_status td_generation_allocate(td_http_request *request, size_t prompt_count, td_error *error);

// A route's `start` and `report`.
td_status td_generation_start(td_http_request *request, td_error *error);
td_status td_generation_report(td_http_request *request, td_call *call, td_error *error);

// Takes the next choice that is ready to be written, or gives NULL. In a stream, that is any that
// has news. Otherwise they come in order, once all have finished, so that any failure is still in
// time for the status line.
td_choice *td_generation_next(td_generation *self);

// Notes that all of the choice so far is written, counts it in the usage, and ends the calls that
// are of no more use.
void td_generation_advance(td_http_request *request, td_choice *choice);

#endif
