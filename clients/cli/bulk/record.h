// A line of the output: a head, which follows from the document and the settings, and then the
// results or an error. Resuming compares heads, so their bytes are a stored format.
#ifndef TD_CLI_BULK_RECORD_H
#define TD_CLI_BULK_RECORD_H

#include "clients/c/tensord.h"
#include "clients/cli/corpus/document.h"
#include "clients/cli/corpus/options.h"
#include "proto/core/buffer.h"

#define TD_SETTINGS_OPENING "{\"settings\": "
#define TD_FINGERPRINT_KEY "\"fingerprint\": "
#define TD_RECORD_ENDING "}}\n"

typedef struct {
    bool line_numbers;
    bool is_resumable;     // else a head has neither settings nor a fingerprint
    td_buffer model;       // what the settings hold of it
    td_buffer options;     // and of the command's own options
    td_buffer fingerprint; // "fingerprint": "0123...",
    td_buffer stamp;       // "score": {"settings": "0123456789ab",
} td_record_style;

// A setting at its default adds nothing, so that a new one leaves earlier stamps as they were.
void td_add_text_setting(td_buffer *settings, const char *name, const char *value);
void td_add_count_setting(td_buffer *settings, const char *name, uint64_t value);

// `model` is an entry of info's models.
void td_record_set_model(td_record_style *style, const tensord_value *model);

// Then sets the stamp, from all else that decides what a record holds. `origin` is that of the
// first document. False if memory was short, here or before.
bool td_record_stamp(td_record_style *style, const td_corpus_options *corpus, td_origin origin);
void td_record_style_free(td_record_style *style);

void td_record_head(td_buffer *out, const td_document *document, const td_record_style *style);

// As the first release wrote it: with no fingerprint, and with nothing of a line that it could not
// read.
void td_record_first_head(td_buffer *out, const td_document *document,
                          const td_record_style *style);

void td_record_error(td_buffer *out, const char *message); // it ends the line

// For what follows a head, up to its newline and a NUL.
bool td_record_is_whole(td_text tail);
bool td_record_is_error(td_text tail);

// Whether `tail`, which follows a stamp and any fingerprint, is that of a bad line in the
// document's place.
bool td_record_is_bad_line(td_text tail, const td_document *document);

#endif
