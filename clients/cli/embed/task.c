// Sends batches to be embedded, and writes their vectors.
#include "clients/cli/embed/task.h"

#include "clients/cli/commands.h"
#include "clients/cli/embed/vector_file.h"
#include "clients/cli/json_text.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"

#define TRUNCATED_KEY "\"truncated\": "

typedef struct {
    td_run run;
    tensord_embed_options options;
    size_t width;
    td_vector_file vectors;
    int64_t truncated;
    bool skips_lines; // of a lone file of text, so a row's number is not its line's
} embedding;

static embedding *embedding_of(td_run *run)
{
    return TD_CONTAINER_OF(run, embedding, run);
}

static bool writes_npy(const td_run *run)
{
    return run->given.other_output != NULL;
}

// The daemon always truncates, and says which. Its refusal would fail the whole batch.
static tensord_status send_batch(tensord_call **call, td_queue *queue, const td_batch *batch,
                                 tensord_error *error)
{
    const embedding *self = TD_CONTAINER_OF(queue, embedding, run.queue);
    tensord_embed_options options = self->options;
    tensord_prompt inputs[TD_MOST_IN_BATCH];

    options.model = self->run.model;
    options.truncate = true;
    td_batch_prompts(inputs, batch);
    return tensord_embed(call, queue->client, inputs, batch->texts, &options, error);
}

// Returns 0 unless the result has a vector of f32 for that item.
static size_t width_at(const tensord_result *result, size_t item)
{
    const tensord_tensor *vectors = result->embeddings;

    return vectors && vectors->data && vectors->dtype == TENSORD_F32 && vectors->rank == 2 &&
                   (int64_t)item < vectors->shape[0]
               ? (size_t)vectors->shape[1]
               : 0;
}

static td_status fail_without_vector(td_error *error)
{
    return td_fail(error, TD_INTERNAL, "the daemon's reply lacks a vector of the model's width");
}

static td_status begin(td_run *run, const tensord_value *model, const tensord_result *probe,
                       td_error *error)
{
    embedding *self = embedding_of(run);
    const tensord_embed_options *options = &self->options;
    const char *path = run->given.other_output;
    td_buffer *settings = &run->style.options;

    (void)model;
    td_add_text_setting(settings, "prompt_name", options->prompt_name);
    td_add_count_setting(settings, "dimensions", options->dimensions);
    td_add_count_setting(settings, "normalize", options->has_normalize + options->normalize);
    td_add_count_setting(settings, "truncate", run->given.truncates);
    td_add_count_setting(settings, "npy", writes_npy(run));
    self->width = width_at(probe, 0);
    if (self->width == 0) {
        return fail_without_vector(error);
    }
    if (!path) {
        return TD_OK;
    }
    const td_status status = td_vector_file_open(&self->vectors, path, self->width, error);
    run->file.name = path;
    run->file.most_lines = self->vectors.rows;
    return status == TD_INVALID_ARGUMENT ? td_refuse_to_resume(path, error) : status;
}

static void write_vector(td_buffer *out, const char *field, const float *vector, size_t width)
{
    td_write(out, ", ");
    td_write_minimal_string(out, td_text_from(field));
    td_write(out, ": ");
    td_write_floats(out, vector, width);
}

// For a document that has been counted.
static void check_line_number(embedding *self, const td_document *document)
{
    self->skips_lines |= document->origin == TD_FROM_LINE && !document->file &&
                         document->line != self->run.good + self->run.bad;
}

static td_status write_record(td_run *run, const td_outcome *outcome, td_error *error)
{
    embedding *self = embedding_of(run);
    const float *vector = NULL;

    check_line_number(self, outcome->document);
    td_record_head(&run->lines, outcome->document, &run->style);
    if (outcome->problem) {
        td_record_error(&run->lines, outcome->problem);
    } else if (width_at(outcome->result, outcome->item) != self->width) {
        return fail_without_vector(error);
    } else {
        vector = (const float *)outcome->result->embeddings->data + outcome->item * self->width;
        self->truncated += outcome->is_truncated;
        td_write(&run->lines,
                 outcome->is_truncated ? TRUNCATED_KEY "true}" : TRUNCATED_KEY "false}");
        if (!writes_npy(run)) {
            write_vector(&run->lines, run->given.corpus.also_into, vector, self->width);
        }
        td_write(&run->lines, "}\n");
    }
    return writes_npy(run) ? td_vector_file_add(&self->vectors, vector, error) : TD_OK;
}

// The rows go out before their lines of the index, so a kill leaves no line without its row.
static td_status commit(td_run *run, td_error *error)
{
    return writes_npy(run) ? td_vector_file_commit(&embedding_of(run)->vectors, error) : TD_OK;
}

static td_status keep(td_run *run, td_document *document, td_stored stored, td_text tail,
                      td_error *error)
{
    embedding *self = embedding_of(run);

    check_line_number(self, document);
    td_free(document);
    self->truncated += td_starts_with(tail, td_text_from(TRUNCATED_KEY "true"));
    return stored == TD_STORED_BY_MODEL && td_starts_with(tail, td_text_from(TRUNCATED_KEY))
               ? TD_OK
               : td_fail(error, TD_INVALID_ARGUMENT, "its line %s is damaged",
                         td_count_text(run->file.kept_lines).text);
}

static td_status resume(td_run *run, td_error *error)
{
    return writes_npy(run)
               ? td_vector_file_continue(&embedding_of(run)->vectors, run->file.kept_lines, error)
               : TD_OK;
}

static td_status end(td_run *run, td_error *error)
{
    (void)error;
    if (writes_npy(run) && embedding_of(run)->skips_lines) {
        td_report("blank lines have no row in %s. %s gives each row's line",
                  run->given.other_output, run->given.output);
    }
    return TD_OK;
}

static void summarize(td_run *run, FILE *out)
{
    const embedding *self = embedding_of(run);

    fprintf(out, ", %s dimension%s", td_count_text((int64_t)self->width).text,
            td_plural((int64_t)self->width));
    if (self->truncated > 0) {
        fprintf(out, ", %s truncated", td_count_text(self->truncated).text);
    }
}

int td_embed_corpus(const td_run_settings *given, const tensord_embed_options *options)
{
    static const td_task task = {
        .name = "embed",
        .verb = "embedded",
        .has_batches = true,
        .send = send_batch,
        .begin = begin,
        .write = write_record,
        .commit = commit,
        .keep = keep,
        .resume = resume,
        .end = end,
        .summarize = summarize,
    };
    embedding self = {.run = {.task = &task, .given = *given}, .options = *options};
    td_error error;

    self.run.given.model = options->model;
    self.run.given.argument_size =
        tensord_text(options->prompt_name).count + tensord_text(options->cache_salt).count;

    const int status = td_run_corpus(&self.run);
    if (td_vector_file_close(&self.vectors, &error) && status != TD_EXIT_FAILED) {
        td_report("%s", error.message);
        return TD_EXIT_FAILED;
    }
    return status;
}
