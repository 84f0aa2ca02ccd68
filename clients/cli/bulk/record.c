// Writes the heads of records.
#include "clients/cli/bulk/record.h"

#include "clients/cli/json_text.h"
#include "clients/cli/output.h"

#define STAMP_DIGITS 12
#define INPUT_KEY "\"input\": "
#define ERROR_KEY "\"error\": "

static void add_text(td_buffer *settings, const char *name, td_text value)
{
    if (value.size > 0) {
        td_write(settings, name);
        td_write_minimal_string(settings, value);
    }
}

void td_add_text_setting(td_buffer *settings, const char *name, const char *value)
{
    add_text(settings, name, td_text_from(value ? value : ""));
}

void td_add_count_setting(td_buffer *settings, const char *name, uint64_t value)
{
    if (value > 0) {
        td_write(settings, name);
        td_write_count(settings, value);
    }
}

void td_record_set_model(td_record_style *style, const tensord_value *model)
{
    add_text(&style->model, "source", td_text_of(tensord_value_find(model, "source")));
    add_text(&style->model, "dtype", td_text_of(tensord_value_find(model, "dtype")));
    td_add_count_setting(&style->model, "parameters",
                         tensord_value_integer(tensord_value_find(model, "parameters")));
    if (style->is_resumable) {
        td_write(&style->fingerprint, TD_FINGERPRINT_KEY);
        td_write_string(&style->fingerprint, td_text_of(tensord_value_find(model, "fingerprint")));
        td_write(&style->fingerprint, ", ");
    }
}

bool td_record_stamp(td_record_style *style, const td_corpus_options *corpus, td_origin origin)
{
    const bool is_record = origin == TD_FROM_JSON || origin == TD_FROM_ROW;
    td_buffer settings = {0};

    td_buffer_append(&settings, style->model.data, style->model.size);
    td_add_count_setting(&settings, "format", is_record ? 1 : origin == TD_FROM_FILE ? 2 : 0);
    td_add_text_setting(&settings, "field",
                        is_record || corpus->names_fields ? corpus->field : NULL);
    td_add_text_setting(&settings, "context_field", corpus->context_field);
    td_buffer_append(&settings, style->options.data, style->options.size);
    td_add_count_setting(&settings, "line_numbers", style->line_numbers);

    td_write_minimal_string(&style->stamp, td_text_from(corpus->into));
    td_write(&style->stamp, style->is_resumable ? ": " TD_SETTINGS_OPENING : ": {");
    if (style->is_resumable) {
        td_json_digest(&style->stamp, td_text_in(&settings), STAMP_DIGITS);
        td_write(&style->stamp, ", ");
    }
    style->stamp.failed |= settings.failed;
    td_buffer_free(&settings);
    return !(style->stamp.failed || style->model.failed || style->options.failed ||
             style->fingerprint.failed);
}

void td_record_style_free(td_record_style *style)
{
    td_buffer_free(&style->model);
    td_buffer_free(&style->options);
    td_buffer_free(&style->fingerprint);
    td_buffer_free(&style->stamp);
}

static void write_opening(td_buffer *out, td_text fields, const td_record_style *style)
{
    if (fields.size > 0) {
        td_buffer_append(out, fields.data, fields.size);
    } else {
        td_write(out, "{");
    }
    td_buffer_append(out, style->stamp.data, style->stamp.size);
}

static void write_place(td_buffer *out, const td_document *document, bool has_line)
{
    if (document->file) {
        td_write(out, "\"file\": ");
        td_write_minimal_string(out, td_text_from(document->file));
        td_write(out, ", ");
    }
    if (has_line) {
        td_write(out, "\"line\": ");
        td_write_count(out, document->line);
        td_write(out, ", ");
    }
}

void td_record_head(td_buffer *out, const td_document *document, const td_record_style *style)
{
    write_opening(out, document->fields, style);
    td_buffer_append(out, style->fingerprint.data, style->fingerprint.size);
    write_place(out, document, style->line_numbers || document->problem);
    if (document->input.size > 0) {
        td_write(out, INPUT_KEY);
        td_write_minimal_string(out, document->input);
        td_write(out, ", ");
    }
}

void td_record_first_head(td_buffer *out, const td_document *document, const td_record_style *style)
{
    const bool was_bad = document->problem || document->is_new_kind;

    write_opening(out, was_bad ? (td_text){0} : document->fields, style);
    write_place(out, document, style->line_numbers || was_bad);
}

void td_record_error(td_buffer *out, const char *message)
{
    td_write(out, ERROR_KEY);
    td_write_minimal_string(out, td_text_from(message));
    td_write(out, TD_RECORD_ENDING);
}

// After a power cut, blocks that never reached the disk may read as NULs.
bool td_record_is_whole(td_text tail)
{
    return tail.size >= 3 && strlen(tail.data) == tail.size &&
           td_is_one_of(tail.data[tail.size - 3], "}]") && tail.data[tail.size - 2] == '}';
}

bool td_record_is_error(td_text tail)
{
    return td_starts_with(tail, td_text_from(ERROR_KEY));
}

bool td_record_is_bad_line(td_text tail, const td_document *document)
{
    td_buffer place = {0};

    write_place(&place, document, true);

    const td_text rest = td_text_after(tail, place.size);
    const bool is_bad = !place.failed && td_starts_with(tail, td_text_in(&place)) &&
                        (td_record_is_error(rest) || td_starts_with(rest, td_text_from(INPUT_KEY)));
    td_buffer_free(&place);
    return is_bad;
}
