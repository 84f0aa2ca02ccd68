// One request to /v1/completions. Each choice is a generate job. To echo log-probabilities, each
// prompt is also a score job.
#ifndef TD_SERVER_HTTP_ROUTES_COMPLETION_STATE_H
#define TD_SERVER_HTTP_ROUTES_COMPLETION_STATE_H

#include "server/call.h"

typedef struct {
    td_prompt prompt;
    size_t characters; // of a text
    td_call *score;    // once it has finished
    size_t choices_written;
    bool is_counted; // in the usage
} td_completion_prompt;

typedef struct {
    td_completion_prompt *prompt;
    td_call *call;  // once it has reported, and until it is written in full
    td_link in_due; // while it has something to write
    bool has_begun; // to be written
    size_t offset;  // of its next token, in characters from the start of the prompt
    int owed;       // bytes that the last of those characters still lacks
} td_choice;

typedef struct {
    // What was asked for.
    td_call_spec spec; // of every choice, but for its prompt and its seed
    td_completion_prompt *prompts;
    size_t prompt_count;
    int64_t n;
    bool echo;
    bool stream;
    bool return_token_ids;
    bool include_usage;
    bool continuous_usage_stats;
    bool include_obfuscation;

    // The calls are numbered by prompt. Its score job, if it has one, precedes its choices.
    td_choice *choices;
    size_t choice_count;
    size_t calls_for_a_prompt;
    size_t calls_started;
    size_t calls_finished;
    uint64_t started_at; // by td_now_ms

    td_link due;
    size_t choices_written;
    uint64_t prompt_tokens;
    uint64_t completion_tokens;
    uint64_t id[2];
    long long created;
} td_completion;

static inline bool td_completion_scores(const td_completion *self)
{
    return self->echo && self->spec.job.generate.logprobs;
}

#endif
