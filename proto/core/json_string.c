// JSON's escapes.
#include "proto/core/json_string.h"

#include "proto/core/utf8.h"

// No control character takes four bytes, and so none needs a surrogate pair.
static void write_escape(td_buffer *out, const char *character, size_t length)
{
    const char first = character[0];

    if (first == '\n' || first == '\t') {
        td_write(out, first == '\n' ? "\\n" : "\\t");
    } else if (first == '"' || first == '\\') {
        td_write(out, first == '"' ? "\\\"" : "\\\\");
    } else {
        td_write_format(out, "\\u%04x", td_utf8_code_point(character, length));
    }
}

static void write_inside(td_buffer *out, td_text text, bool escapes_all_controls)
{
    size_t written = 0;
    size_t length;

    for (size_t at = 0; at < text.size; at += length) {
        const char *character = text.data + at;
        const unsigned char first = (unsigned char)*character;
        const bool is_required = first < ' ' || first == '"' || first == '\\';

        length = 1;
        if (first < 0x7F && !is_required) {
            continue;
        }
        const bool is_valid = td_utf8_next(character, text.size - at, &length) == TD_UTF8_VALID;
        if (is_valid && !is_required &&
            !(escapes_all_controls && td_utf8_is_control(character, length))) {
            continue;
        }
        td_buffer_append(out, text.data + written, at - written);
        written = at + length;
        if (is_valid) {
            write_escape(out, character, length);
        } else {
            td_write(out, "\xEF\xBF\xBD");
        }
    }
    if (written < text.size) {
        td_buffer_append(out, text.data + written, text.size - written);
    }
}

void td_write_escaped(td_buffer *out, td_text text)
{
    write_inside(out, text, true);
}

static void write_quoted(td_buffer *out, td_text text, bool escapes_all_controls)
{
    td_write(out, "\"");
    write_inside(out, text, escapes_all_controls);
    td_write(out, "\"");
}

void td_write_string(td_buffer *out, td_text text)
{
    write_quoted(out, text, true);
}

void td_write_minimal_string(td_buffer *out, td_text text)
{
    write_quoted(out, text, false);
}
