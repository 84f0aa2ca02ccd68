// One run of a command over a corpus: reading, calls, records, progress and resuming. A td_task
// says what sets the command apart.
#ifndef TD_CLI_BULK_RUN_H
#define TD_CLI_BULK_RUN_H

#include "clients/cli/bulk/output_file.h"
#include "clients/cli/bulk/queue.h"
#include "clients/cli/corpus/corpus.h"
#include "clients/cli/progress.h"

#define TD_MOST_IN_BATCH 256

typedef struct {
    tensord_connect_options connection;
    td_corpus_options corpus;
    const char *model;
    const char *output;       // for the records; NULL or "-" is standard output
    const char *other_output; // that the task writes, or NULL
    int64_t in_flight;        // documents
    bool line_numbers;
    bool truncates;   // else a document that the daemon had to cut is a bad one
    bool prints_text; // in place of JSON
    bool quiet;
    size_t argument_size; // the bytes of text that each call holds besides its documents
    size_t result_weight; // as td_queue's `text_weight`
} td_run_settings;

// clang-format off
#define TD_RUN_FLAGS(settings, default_in_flight)                                                  \
    {"in-flight", "N", "Keep at most N documents in flight (default: " default_in_flight ")",      \
     .count = &(settings).in_flight},                                                              \
    {"quiet", NULL, "Leave out the progress bar and the summary", 'q', .on = &(settings).quiet}
// clang-format on

// What became of a document.
typedef struct {
    const td_document *document;
    const char *problem;          // NULL, or why it has no result
    const tensord_result *result; // of its batch
    size_t item;                  // its index in that
    bool is_truncated;
} td_outcome;

typedef struct td_run td_run;

// The functions after `write` may be NULL.
typedef struct {
    const char *name; // of the method, and among a model's tasks
    const char *verb; // "scored"
    bool has_batches; // else a call takes one document
    td_send_batch *send;

    // With the entry in info's models, and the result for an empty text, once the output is open.
    // It adds the command's options to the style.
    td_status (*begin)(td_run *run, const tensord_value *model, const tensord_result *probe,
                       td_error *error);

    // Appends the document's record to the run's `lines`.
    td_status (*write)(td_run *run, const td_outcome *outcome, td_error *error);

    // Before a batch's lines go to the output.
    td_status (*commit)(td_run *run, td_error *error);

    // For a stored record that is no error, with what follows its head. It takes the document over.
    // TD_INVALID_ARGUMENT refuses the output, here and in `resume`. Without it nothing is resumed.
    td_status (*keep)(td_run *run, td_document *document, td_stored stored, td_text tail,
                      td_error *error);

    // After the last stored record, and before the output changes.
    td_status (*resume)(td_run *run, td_error *error);

    // After the last document of a whole run.
    td_status (*end)(td_run *run, td_error *error);

    // Adds to the summary, after the number of documents.
    void (*summarize)(td_run *run, FILE *out);
} td_task;

// A command puts it in its own state, sets the first two, and zeroes the rest.
struct td_run {
    const td_task *task;
    td_run_settings given;

    tensord_client *client;
    char *model; // calls name it, since the default one changes when it is unloaded
    char *fingerprint;
    int64_t context; // tokens
    td_corpus corpus;
    td_queue queue;
    td_record_style style;
    td_output_file file;
    td_buffer lines;
    td_progress progress;
    double flushed;
    int64_t good; // documents, with those that the output held already
    int64_t bad;
    int64_t tokens; // of this run alone. A task without batches counts them
};

// Checks the settings, reports what goes wrong, and returns the status to exit with.
int td_run_corpus(td_run *run);

#endif
