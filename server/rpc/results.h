// Packs what jobs produce. Any thread may pack a finished one.
#ifndef TD_SERVER_RESULTS_H
#define TD_SERVER_RESULTS_H

#include "engine/engine.h"
#include "proto/wire/tensor.h"

extern const char *const td_stat_names[]; // by td_stat, and then NULL

// Takes an output's block, and sends its bytes next after what has been packed so far.
typedef struct {
    void (*send)(void *context, td_output *output);
    void *context;
} td_block_sender;

// The result of a job that succeeded. `spans` is as in td_call_spec. Without a `sender`, it copies
// all.
void td_pack_result(td_buffer *out, const td_job *job, const td_payload *spans,
                    const td_block_sender *sender);

// A chunk notification with what a job has generated past the count and the cursor, which it moves.
void td_pack_chunk(td_buffer *out, uint64_t id, const td_job *job, size_t sent_tokens,
                   td_reply_cursor *sent_reply);

// The fewest bytes that the packed result can take, and how many of those lie in blocks.
size_t td_result_min_size(const td_job *job, const td_payload *spans);
size_t td_result_block_bytes(const td_job *job);

// The names of those that are listed, from a bit for each td_model_task.
void td_pack_tasks(td_buffer *out, uint32_t tasks);

#endif
