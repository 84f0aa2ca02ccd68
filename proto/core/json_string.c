// JSON's escapes.
#include "proto/core/json_string.h"

#include "proto/core/utf8.h"

#define EACH_BYTE(byte) ((uint64_t)(byte)*0x0101010101010101)

static bool is_plain(unsigned char byte)
{
    return (byte >= ' ') & (byte < 0x7F) & (byte != '"') & (byte != '\\');
}

// A byte that is not plain sets a high bit: its own, or by the borrow or the carry of a sum.
static bool is_plain_word(const char *bytes)
{
    uint64_t word;

    memcpy(&word, bytes, sizeof word);
    return ((word | (word + EACH_BYTE(1)) | (word - EACH_BYTE(' ')) |
             ((word ^ EACH_BYTE('"')) - EACH_BYTE(1)) | ((word ^ EACH_BYTE('\\')) - EACH_BYTE(1))) &
            EACH_BYTE(0x80)) == 0;
}

size_t td_json_plain_size(td_text text)
{
    size_t at = 0;

    while (text.size - at >= sizeof(uint64_t) && is_plain_word(text.data + at)) {
        at += sizeof(uint64_t);
    }
    while (at < text.size && is_plain((unsigned char)text.data[at])) {
        at++;
    }
    return at;
}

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

        if (is_plain(first)) {
            length = td_json_plain_size((td_text){character, text.size - at});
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

bool td_write_if_plain(td_buffer *out, td_text text)
{
    if (!td_buffer_reserve(out, text.size + 2)) {
        return false;
    }

    char *at = td_buffer_end(out);
    bool is_all_plain = true;

    *at++ = '"';
    for (size_t i = 0; i < text.size; i++) {
        is_all_plain &= is_plain((unsigned char)text.data[i]);
        *at++ = text.data[i];
    }
    *at++ = '"';
    if (is_all_plain) {
        td_buffer_end_at(out, at);
    }
    return is_all_plain;
}

void td_write_minimal_string(td_buffer *out, td_text text)
{
    write_quoted(out, text, false);
}
