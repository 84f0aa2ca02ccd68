// A task is the engine's side of a job.
//
// One thread at a time works on it: the owner or a text thread while it is prepared, then a
// device's worker; or the loader. Other threads touch only the flags, and what the exchange's lock
// guards.
#ifndef TD_DECODE_TASK_H
#define TD_DECODE_TASK_H

#include <stdatomic.h>

#include "engine/decode/scheduler.h"
#include "engine/model/model.h"
#include "engine/speculation/drafts.h"
#include "engine/text/grammar/matcher.h"
#include "engine/text/stream.h"

typedef struct td_task td_task;

// The host memory that grows with the input of tasks: for tokenizing, ids and results. Any thread
// may charge it.
typedef struct {
    _Atomic uint64_t used;
    uint64_t limit; // 0 is none
} td_result_budget;

// What holds a reply to a rule. See constraint.h.
typedef struct {
    td_matcher matcher;
    char name[32];   // for messages
    size_t charged;  // bytes
    bool is_in_slot; // the slot has the matcher's mask, though perhaps for a shorter length
} td_constraint;

// An input_size that always goes to a text thread.
#define TD_NEVER_QUICK SIZE_MAX

// What differs between kinds of job. One that needs no device has only the first two.
typedef struct {
    // Bytes of input, to tell whether `prepare` is quick.
    size_t (*input_size)(const td_job *job);

    // Checks and tokenizes the input, allocates the result, and sets `longest_sequence`.
    td_status (*prepare)(td_task *task, td_error *error);

    // Sets the task's next sequence. When none is left, it completes the result and returns false.
    bool (*next_sequence)(td_task *task);

    // Writes the slot's sampling settings and biases.
    void (*fill_slot)(const td_task *task, td_slot slot);

    // Takes the sequence's next output from a step. Returns false if it wants no more, or has set
    // the task's error.
    bool (*accept)(td_task *task, const td_step_results *results, size_t output);

    // Frees what the kind keeps in the task's union. It may be NULL.
    void (*release)(td_task *task);

    // If set, it comes first, on the owner's thread, and may give the task parts. Each of those is
    // then prepared, on any thread, before the task itself is.
    td_status (*split)(td_task *task, td_error *error);
} td_task_kind;

extern const td_task_kind td_tokenize_kind;
extern const td_task_kind td_detokenize_kind;
extern const td_task_kind td_generate_kind;
extern const td_task_kind td_chat_kind;
extern const td_task_kind td_score_kind;
extern const td_task_kind td_embed_kind;
extern const td_task_kind td_rerank_kind;

struct td_task {
    td_job *job;
    const td_task_kind *kind; // NULL for a hold, and for the catalog's jobs
    struct td_served *served;
    const td_model *model;        // the served one
    struct td_instance *instance; // on the device that the task was routed to

    // The catalog's.
    bool is_waiting; // for a model folder, so it has not started
    td_load *load;
    td_listed_model *models; // behind `result`

    // A part is a task of the same job, which the owner never sees.
    td_task *whole; // NULL unless this is a part
    td_task *parts;
    _Atomic size_t part_count; // a text thread may raise it from 0 while the owner reads it
    _Atomic size_t open_parts;
    bool runs_in_parts;      // once it is prepared, they go to the devices in its place
    td_sequence_group group; // of the parts on a device, if this is the first that went there

    atomic_bool cancelled;
    atomic_bool paused;  // this and the next are the whole task's, and hold for its parts
    atomic_bool started; // a sequence has been admitted

    td_link text_link; // while it waits for a text thread, whose lock guards it

    // Guarded by the exchange's lock.
    struct td_inbox *inbox; // of the thread that has the task
    td_link inbox_link;
    td_link news_link;
    td_result published;
    bool finished;

    td_error error;
    td_result result;
    int longest_sequence; // in positions; 0 if there is nothing to run

    // If it is above 1, the task's sequences need nothing of each other. The router then gives it
    // parts of its own kind, and each takes the whole's next sequence until none is left.
    size_t independent_sequences;

    td_sequence sequence;
    int64_t waits_since; // for its first sequence to be admitted
    int64_t token_at;    // when it last generated one, or else was submitted
    bool scheduled;

    td_drafter drafter;
    td_constraint *constraint; // or NULL
    td_link mask_link;         // in its worker's queue for masks

    // All that the model is given: start token, context and prompt. Then a reply, as it grows.
    int32_t *input;
    size_t input_count;

    td_result_budget *budget;
    uint64_t charged;

    // The arrays behind `result`.
    int32_t *tokens;
    td_offset *offsets;
    char *text;
    float *logprobs;
    td_token_value *top;
    td_token_stats *stats;
    float *vectors;
    bool *truncated;

    td_packed_text *texts; // embed, rerank: each input, whose ids lie in a part's `input`

    union {
        struct {
            td_sampling sampling;
            td_candidate *biases;
            td_text_stream stream;
            size_t charged_text;        // bytes
            struct td_chat_reply *chat; // NULL unless it is a chat

            // If the prompt is scored, its values come before the reply's in `logprobs` and `top`.
            td_result prompt;
            size_t scored; // of its tokens so far, counting the first
        } generate;
        struct {
            // The whole task's. Positions are in `input`.
            size_t first_begin;  // of the first window
            size_t first_scored; // position
            size_t stride;
            _Atomic size_t windows_taken;
            bool *is_scored; // for each position. If NULL, the last ones are the result

            // Of the task or part that runs a window.
            size_t next;  // the position to score next
            size_t index; // where that goes in the result
        } score;
        struct {
            size_t first; // this and the next two count the call's inputs
            size_t next;
            size_t end;
            size_t capacity; // of `input`
            int unpooled;    // leading tokens of each text
        } inputs;
    };
};

static inline td_task *td_task_of(td_sequence *sequence)
{
    return TD_CONTAINER_OF(sequence, td_task, sequence);
}

static inline td_task *td_whole_task(const td_task *task)
{
    return task->whole ? task->whole : (td_task *)task;
}

// `budget` may be NULL if the task is never charged.
td_task *td_task_new(td_job *job, td_result_budget *budget);
void td_task_free(td_task *task);

td_status td_task_add_parts(td_task *task, const td_task_kind *kind, size_t count, td_error *error);

// Ends a part's preparing, or its running. If it has failed to run, all parts are cancelled; if to
// prepare, the later ones. After the last part, this returns the whole task, with the error of the
// first that failed; and else NULL.
td_task *td_task_end_part(td_task *part);

// Counts `bytes` against the budget until they are refunded or the task is freed, or refuses them.
td_status td_task_charge(td_task *task, uint64_t bytes, td_error *error);
void td_task_refund(td_task *task, uint64_t bytes);

// Allocates logprobs and top for up to `count` tokens, and records the values of one.
td_status td_task_reserve_logprobs(td_task *task, size_t count, size_t top_count, td_error *error);
void td_task_set_logprobs(td_task *task, size_t index, const td_step_results *results,
                          size_t output);

#endif
