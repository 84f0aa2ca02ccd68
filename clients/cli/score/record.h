// A line of `tensorctl score`'s output: a head, which follows from the document and the settings,
// and then the scores or an error. Resuming compares heads, so their bytes are a stored format.
#ifndef TD_CLI_SCORE_RECORD_H
#define TD_CLI_SCORE_RECORD_H

#include "clients/c/tensord.h"
#include "clients/cli/corpus/document.h"

#define TD_FINGERPRINT_KEY "\"fingerprint\": "

typedef struct {
    bool per_token;
    bool line_numbers;
    bool has_lines;        // each document is a line of the input
    td_buffer model;       // what the settings hold of it
    td_buffer fingerprint; // "fingerprint": "0123...",
    td_buffer stamp;       // "score": {"settings": "0123456789ab",
} td_record_style;

typedef struct {
    int64_t scored; // documents
    int64_t bad;
    int64_t count; // tokens
    double total;
} td_score_totals;

// `model` is an entry of info's models. False if memory is short.
bool td_record_set_model(td_record_style *style, const tensord_value *model);

// Then sets the stamp, from all else that decides what a record holds.
bool td_record_stamp(td_record_style *style, const td_corpus_options *corpus,
                     const tensord_score_options *options);
void td_record_style_free(td_record_style *style);

void td_record_head(td_buffer *out, const td_document *document, const td_record_style *style);

// As the first release wrote it: with no fingerprint, and with nothing of a line that it could not
// read, which took in those that are not strict JSON.
void td_record_first_head(td_buffer *out, const td_document *document,
                          const td_record_style *style);

// Each ends the line.
void td_record_scores(td_buffer *out, const tensord_result *result, const td_record_style *style);
void td_record_error(td_buffer *out, const char *message);

// Adds what follows a head, up to its newline and a NUL, to the totals. False if we did not write
// it.
bool td_record_add_totals(td_score_totals *totals, td_text tail);

// Whether `tail`, which follows a stamp and any fingerprint, is that of a bad line of this number.
bool td_record_is_bad_line(td_text tail, int64_t number);

#endif
