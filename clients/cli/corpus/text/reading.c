// Checks documents and sends them out.
#include "clients/cli/corpus/text/reading.h"

#include "clients/cli/output.h"
#include "proto/core/json_string.h"
#include "proto/core/utf8.h"

#define LONGEST_NAME 40
#define LONGEST_LIST 400
#define MORE ", ..."

td_status td_reading_emit(td_reading *reading, td_document *draft, td_text input,
                          const td_error *problem, td_error *error)
{
    const bool failed = reading->fields.failed || reading->text.failed || reading->context.failed ||
                        (problem && problem->status == TD_OUT_OF_MEMORY);

    draft->file = reading->file;
    draft->position = reading->earlier_bytes + td_stream_position(reading->stream);
    draft->fields = td_text_in(&reading->fields);
    if (problem) {
        draft->problem = problem->message;
        draft->input = draft->fields.size == 0 ? input : (td_text){0};
        draft->text = draft->context = draft->messages = draft->tools = (td_text){0};
    }
    td_document *document = failed ? NULL : td_document_copy(draft);

    reading->fields.size = reading->text.size = reading->context.size = 0;
    return document ? td_handoff_put(reading->handoff, document, error) : td_fail_memory(error);
}

td_status td_reading_check(const td_reading *reading, td_text input, bool is_too_long,
                           td_error *problem)
{
    if (is_too_long) {
        return td_fail(problem, TD_TOO_LARGE,
                       "longer than the %s that fit in a message; split it, or raise the daemon's "
                       "--max-message-size",
                       td_bytes_text(reading->longest).text);
    }
    const size_t valid = td_utf8_valid_prefix(input.data, input.size);
    if (valid == input.size) {
        return TD_OK;
    }
    if (reading->encoding) {
        return td_fail(problem, TD_INVALID_ARGUMENT, "not %.60s: a character is broken",
                       reading->encoding);
    }
    return td_fail(problem, TD_INVALID_ARGUMENT,
                   "not UTF-8: byte %zu is 0x%02X. If the file is Windows-1252, add --encoding "
                   "windows-1252",
                   valid + 1, (unsigned char)input.data[valid]);
}

void td_list_name(td_buffer *list, td_text prefix, td_text name)
{
    if (list->size >= LONGEST_LIST) {
        td_write(list, list->data[list->size - 1] == '"' ? MORE : "");
        return;
    }
    td_write(list, list->size > 0 ? ", \"" : "\"");
    td_write_escaped(list, (td_text){prefix.data, TD_MIN(prefix.size, LONGEST_NAME)});
    td_write_escaped(list, (td_text){name.data, td_utf8_valid_prefix(
                                                    name.data, TD_MIN(name.size, LONGEST_NAME))});
    td_write(list, name.size > LONGEST_NAME ? "...\"" : "\"");
}

void td_reading_free(td_reading *reading)
{
    td_buffer_free(&reading->fields);
    td_buffer_free(&reading->text);
    td_buffer_free(&reading->context);
}
