// What the embed and rerank jobs share: their inputs, from the call to the device and back.
//
// A call is cut into parts, each a range of its inputs, which are tokenized on several threads.
// Nothing runs until all have been, so a call that is refused has cost no step. An encoder then
// runs the whole call as one sequence. A decoder needs a sequence for each text, so there each part
// runs its own texts, one after another.
#ifndef TD_EMBED_INPUTS_H
#define TD_EMBED_INPUTS_H

#include "engine/decode/prompt.h"

// A call that has no more bytes than this is a query, and goes ahead of bulk work.
#define TD_QUERY_BYTES 2048

// What each input counts as, besides its bytes.
#define TD_INPUT_OVERHEAD 8

// Makes room for `count` inputs and `width` values for each, and makes the parts. Each of those
// tokenizes `repeated` bytes that the others do too.
td_status td_inputs_split(td_task *task, const td_task_kind *part_kind, size_t count, size_t width,
                          size_t repeated, td_error *error);

// The name of an argument's item, for messages.
typedef struct {
    char text[40];
} td_item_name;

td_item_name td_name_item(const char *argument, size_t index);

// Tokenizes a text, with a prompt before it and without the template. Free it with td_prompt_free.
td_status td_inputs_encode(td_encoding *encoding, td_task *part, td_text prompt, td_text text,
                           const char *name, td_error *error);

// The same for a text that will be truncated. It may stop early, once it has `wanted` tokens.
td_status td_inputs_encode_start(td_encoding *encoding, td_task *part, td_text prompt, td_text text,
                                 size_t wanted, const char *name, td_error *error);

// Makes `tokens` the part's next input, or refuses them.
td_status td_inputs_add(td_task *part, const td_model_input *tokens, bool may_cut, const char *name,
                        td_error *error);

// The members of td_task_kind, for a call and for its parts.
td_status td_inputs_join(td_task *task, td_error *error);
bool td_inputs_next_sequence(td_task *task);
void td_inputs_fill_slot(const td_task *task, td_slot slot);

// Takes the task's next output, and gives the index of its input. NULL, with the task's error set,
// if it is not finite.
const float *td_inputs_take(size_t *index, td_task *task, const td_step_results *results,
                            size_t output);

#endif
