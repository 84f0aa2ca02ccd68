// Holds a call's tokens, and gives them to the scheduler.
#include "engine/embed/inputs.h"

#include <math.h>
#include <stdio.h>

#include "kernels/step/pass.h"
#include "proto/core/alloc.h"
#include "proto/core/utf8.h"

// A part of this size is worth waking a thread for.
#define PART_BYTES 4096
#define MAX_PARTS 64

// A cut before a space changes only the tokens next to it, so those are not counted on.
#define SPARE_TOKENS 64
#define BYTES_PER_TOKEN 6 // enough for most text

// ---- Parts ----

static td_status reserve_results(td_task *task, size_t count, size_t width, td_error *error)
{
    TD_TRY(td_task_charge(
        task, count * (sizeof *task->texts + sizeof *task->truncated + width * sizeof(float)),
        error));
    task->texts = td_alloc_raw(count, sizeof *task->texts);
    task->truncated = TD_NEW(bool, count);
    task->vectors = td_alloc_raw(count, width * sizeof(float));
    task->result.truncated = task->truncated;
    return task->texts && task->truncated && task->vectors ? TD_OK : td_fail_memory(error);
}

td_status td_inputs_split(td_task *task, const td_task_kind *part_kind, size_t count, size_t width,
                          size_t repeated, td_error *error)
{
    const size_t size = task->kind->input_size(task->job);
    const size_t wanted = task->model->shape.is_encoder
                              ? TD_DIVIDE_UP(size, TD_MAX(PART_BYTES, 16 * repeated))
                              : MAX_PARTS;
    const size_t parts = TD_MIN(TD_MIN(wanted, MAX_PARTS), count);

    task->sequence.scores = size > TD_QUERY_BYTES;
    task->inputs.end = count;
    TD_TRY(reserve_results(task, count, width, error));
    TD_TRY(td_task_add_parts(task, part_kind, parts, error));
    for (size_t i = 0; i < parts; i++) {
        td_task *part = &task->parts[i];

        part->sequence.scores = task->sequence.scores;
        part->inputs.first = part->inputs.next = count * i / parts;
        part->inputs.end = count * (i + 1) / parts;
    }
    return TD_OK;
}

td_status td_inputs_join(td_task *task, td_error *error)
{
    (void)error;
    for (td_task *part = task->parts; part < task->parts + task->part_count; part++) {
        const int32_t *ids = part->input;

        for (size_t i = part->inputs.first; i < part->inputs.end; i++) {
            task->texts[i].ids = ids;
            task->texts[i].first_pooled = TD_MIN(part->inputs.unpooled, task->texts[i].count - 1);
            ids += task->texts[i].count;
        }
        part->inputs.next = part->inputs.first;
        task->result.prompt_tokens += part->input_count;
        task->longest_sequence = TD_MAX(task->longest_sequence, part->longest_sequence);
    }
    task->runs_in_parts = !task->model->shape.is_encoder;
    return TD_OK;
}

// ---- Tokens ----

td_item_name td_name_item(const char *argument, size_t index)
{
    td_item_name name;

    snprintf(name.text, sizeof name.text, "%s[%zu]", argument, index);
    return name;
}

td_status td_inputs_encode(td_encoding *encoding, td_task *part, td_text prompt, td_text text,
                           const char *name, td_error *error)
{
    const td_encode_options options = {.special = true};

    if (prompt.size == 0) {
        return td_prompt_encode_text(encoding, part, text, name, options, error);
    }

    // They are one text, since a token may span the two.
    const size_t size = prompt.size + text.size;
    char *joined = td_alloc_raw(size, 1);
    if (!joined) {
        return td_fail_memory(error);
    }
    memcpy(joined, prompt.data, prompt.size);
    if (text.size > 0) {
        memcpy(joined + prompt.size, text.data, text.size);
    }

    const td_status status =
        td_prompt_encode_text(encoding, part, (td_text){joined, size}, name, options, error);
    td_free(joined);
    return status;
}

td_status td_inputs_encode_start(td_encoding *encoding, td_task *part, td_text prompt, td_text text,
                                 size_t wanted, const char *name, td_error *error)
{
    const size_t enough = wanted + SPARE_TOKENS;
    const td_tokenizer *tokenizer = part->model->tokenizer;
    const bool may_stop = tokenizer && !td_tokenizer_truncates_start(tokenizer) &&
                          text.size / 2 > BYTES_PER_TOKEN * enough &&
                          td_utf8_valid_prefix(text.data, text.size) == text.size;

    for (size_t size = BYTES_PER_TOKEN * enough; may_stop && size < text.size / 2; size *= 2) {
        const char *space = memchr(text.data + size, ' ', text.size / 2 - size);

        if (!space) {
            break;
        }
        size = (size_t)(space - text.data);
        TD_TRY(td_inputs_encode(encoding, part, prompt, (td_text){text.data, size}, name, error));
        if (encoding->count >= enough) {
            return TD_OK;
        }
        td_prompt_free(encoding, part);
    }
    return td_inputs_encode(encoding, part, prompt, text, name, error);
}

static td_status check_length(const td_task *part, const td_model_input *tokens, bool may_cut,
                              const char *name, td_error *error)
{
    const td_model *model = part->model;

    if (tokens->cut_count > 0 && !may_cut) {
        return td_fail(error, TD_TOO_LARGE,
                       "%s has %s tokens%s; %s takes %s. Shorten it, or set truncate", name,
                       td_count_text((int64_t)(tokens->count + tokens->cut_count)).text,
                       model->embedder.reranks ? " with the query" : "", model->name,
                       td_count_text(model->shape.context).text);
    }
    if (tokens->count == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s has no tokens, expected at least one", name);
    }
    return TD_OK;
}

td_status td_inputs_add(td_task *part, const td_model_input *tokens, bool may_cut, const char *name,
                        td_error *error)
{
    const td_model *model = part->model;
    const size_t index = part->inputs.next++;

    TD_TRY(check_length(part, tokens, may_cut, name, error));
    TD_TRY(td_task_charge(part, tokens->count * sizeof(int32_t), error));
    if (!td_reserve(&part->input, &part->inputs.capacity, part->input_count + tokens->count,
                    sizeof(int32_t))) {
        return td_fail_memory(error);
    }

    int32_t *ids = part->input + part->input_count;
    td_model_input_write(ids, tokens);
    part->input_count += tokens->count;
    part->longest_sequence = TD_MAX(part->longest_sequence, (int)tokens->count);
    part->whole->truncated[index] = tokens->cut_count > 0;
    part->whole->texts[index] = (td_packed_text){
        .count = (int)tokens->count,
        .second_type_start =
            (int)(model->embedder.has_second_type ? tokens->second_type_start : tokens->count),
    };
    return td_check_ids((td_tokens){ids, tokens->count}, name, model->shape.vocabulary, model,
                        error);
}

// ---- Running ----

bool td_inputs_next_sequence(td_task *task)
{
    td_sequence *sequence = &task->sequence;

    if (task->inputs.next == task->inputs.end) {
        return false;
    }
    if (task->whole) {
        const td_packed_text *text = &task->whole->texts[task->inputs.next];

        sequence->tokens = text->ids;
        sequence->known = sequence->end = text->count;
        sequence->first_output = text->count - 1;
    } else {
        sequence->texts = task->texts;
        sequence->known = sequence->end = (int)task->inputs.end;
        task->started = true; // it waits for no memory
    }
    return true;
}

void td_inputs_fill_slot(const td_task *task, td_slot slot)
{
    *slot.sampling = (td_sampling){.known = task->sequence.known};
}

const float *td_inputs_take(size_t *index, td_task *task, const td_step_results *results,
                            size_t output)
{
    const td_model *model = task->model;
    const float *vector = results->vectors + output * model->shape.vector_width;
    int is_finite = true;

#pragma omp simd reduction(& : is_finite)
    for (int i = 0; i < model->shape.vector_width; i++) {
        is_finite &= fabsf(vector[i]) < INFINITY;
    }
    *index = task->inputs.next++;
    if (is_finite) {
        return vector;
    }
    td_fail_overflow(&task->error, model->shape.dtype);
    td_error_prefix(&task->error, "%s", model->name);
    return NULL;
}
