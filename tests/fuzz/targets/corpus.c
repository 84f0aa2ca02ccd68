// A corpus in any layout and packing. Each document must be valid text, and its record must be JSON
// in which Jansson finds the same text.
#include "clients/cli/corpus/corpus.h"

#include <string.h>

#include "proto/core/alloc.h"
#include "proto/core/json.h"
#include "proto/core/json_cursor.h"
#include "tests/fuzz/fuzz.h"

#define LONGEST 1000        // so that some documents are too long
#define MOST_DOCUMENTS 2000 // as a small file can unpack to very many

static void check_record(const td_document *document, const td_buffer *record)
{
    td_json_cursor cursor = {record->data, .end = record->data + record->size};
    const size_t flags = JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL;
    bool is_loose = false;
    json_error_t cause;
    json_t *parsed;
    td_text whole;

    REQUIRE(td_cursor_value(&whole, &is_loose, &cursor) && whole.size == record->size);
    if (td_json_parse(&parsed, whole, flags, &cause) != TD_OK) {
        REQUIRE(is_loose || json_error_code(&cause) == json_error_null_byte_in_key ||
                json_error_code(&cause) == json_error_stack_overflow);
        return;
    }
    const json_t *text = json_object_get(parsed, TD_DEFAULT_FIELD);
    if (!document->problem && document->origin != TD_FROM_ROW && json_is_string(text)) {
        REQUIRE(json_string_length(text) == document->text.size);
        REQUIRE(memcmp(json_string_value(text), document->text.data, document->text.size) == 0);
    }
    json_decref(parsed);
}

static void check(const td_document *document)
{
    td_buffer record = {0};

    REQUIRE(document->line > 0 && document->text.size <= LONGEST && fuzz_is_utf8(document->text));
    REQUIRE(document->problem || document->fields.size > 0);
    if (document->fields.size > 0) {
        td_buffer_append(&record, document->fields.data, document->fields.size);
        td_write(&record, "\"score\": {}}");
        REQUIRE(!memchr(record.data, '\n', record.size));
        check_record(document, &record);
    }
    td_buffer_free(&record);
}

static td_status read_all(td_corpus *corpus, const td_corpus_options *options, td_error *error)
{
    td_read read = TD_READ_SOON;
    td_document *document;

    TD_TRY(td_corpus_open(corpus, options, (const char *[]){NULL}, error));
    TD_TRY(td_corpus_start(corpus, LONGEST, error));
    for (int count = 0; read != TD_READ_END && count < MOST_DOCUMENTS; count += document != NULL) {
        TD_TRY(td_corpus_next(&read, &document, corpus, true, error));
        if (document) {
            check(document);
            td_free(document);
        }
    }
    return TD_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const formats[] = {NULL, "csv", "tsv", "jsonl", "whole"};
    const char *path = fuzz_write("corpus", data, size);

    for (size_t i = 0; i < TD_COUNT(formats); i++) {
        td_corpus_options options = {
            .paths = {&path, .count = 1},
            .format_name = formats[i],
            .has_header = true,
            .takes_messages = true,
            .into = "score",
            .command = "score",
        };
        td_corpus corpus = {0};
        td_error error;

        REQUIRE(td_corpus_options_settle(&options, &error) == TD_OK);

        const td_status status = read_all(&corpus, &options, &error);
        if (i == 0 || status != TD_OK) {
            fuzz_accepted(status, &error);
        }
        td_corpus_close(&corpus);
    }
    return 0;
}
