// Searching, cutting and rewriting strings.
#include "engine/text/jinja/strings.h"

#include <utf8proc.h>

#include "engine/text/jinja/write.h"
#include "engine/text/unicode.h"

bool jinja_is_space(uint32_t code)
{
    return td_is_space(code) || (code >= 0x1C && code <= 0x1F);
}

static bool has_room(jinja_value string, size_t size)
{
    for (size_t i = 0; string.origins && i < size; i++) {
        if (string.origins[string.count + i] != JINJA_SPARE) {
            return false;
        }
    }
    return string.origins != NULL;
}

static void add_in_place(jinja_value *string, jinja_value more)
{
    memcpy((char *)string->bytes + string->count, more.bytes, more.count);
    if (more.origins) {
        memcpy(string->origins + string->count, more.origins, more.count);
    } else {
        memset(string->origins + string->count, more.origin, more.count);
    }
    string->count += more.count;
}

jinja_value jinja_concatenate(jinja_run *run, jinja_value a, jinja_value b)
{
    jinja_value joined = a.count > 0 ? a : b;

    joined.is_markup = false;
    if (a.count == 0 || b.count == 0) {
        return joined;
    }
    jinja_spend_bytes(run, b.count);
    if (!has_room(a, b.count)) {
        const size_t size = (size_t)a.count + b.count;
        const size_t spare = a.count / 2 + 32;
        char *block = jinja_alloc(run, 2 * (size + spare) + 1, 1);

        joined = JINJA_VALUE(STRING, .bytes = block, .origins = (uint8_t *)block + size + spare);
        memset(joined.origins + size, JINJA_SPARE, spare);
        joined.origins[size + spare] = JINJA_FROM_TEMPLATE; // the room ends here
        add_in_place(&joined, a);
    }
    add_in_place(&joined, b);
    return joined;
}

size_t jinja_offset_of(jinja_run *run, jinja_value string, int64_t index)
{
    const td_text text = jinja_text(string);
    size_t at = text.size;

    if (index < 0) {
        for (; index < 0 && at > 0; index++) {
            at -= td_last_character(td_text_slice(text, 0, at)).size;
        }
        jinja_spend_bytes(run, 4 * (text.size - at));
    } else if ((uint64_t)index < text.size) {
        const size_t plain = td_ascii_prefix(td_text_slice(text, 0, (size_t)index));

        for (at = plain, index -= (int64_t)plain; index > 0 && at < text.size; index--) {
            at += td_character_at(text.data + at).size;
        }
        jinja_spend_bytes(run, plain / 4 + 4 * (at - plain));
    }
    return at;
}

ptrdiff_t jinja_search(jinja_run *run, jinja_value string, jinja_value part, bool from_end)
{
    if (part.count > string.count) {
        return -1;
    }
    if (!from_end) {
        const char *found = memmem(string.bytes, string.count, part.bytes, part.count);
        jinja_spend_bytes(run,
                          part.count + (found ? (size_t)(found - string.bytes) : string.count));
        return found ? found - string.bytes : -1;
    }
    ptrdiff_t at = string.count - part.count;
    while (at >= 0 && !jinja_equal(run, jinja_substring(string, at, at + part.count), part)) {
        at--;
    }
    return at;
}

static bool is_among(jinja_run *run, const char *character, jinja_value characters)
{
    const td_character it = td_character_at(character);

    jinja_spend(run, 1);
    if (!jinja_is_given(characters)) {
        return jinja_is_space(it.code);
    }
    const jinja_value part = jinja_string((td_text){character, it.size});
    return jinja_search(run, jinja_need_string(run, characters), part, false) >= 0;
}

// The bytes at one end that are all among the characters, or that all are not.
static size_t span(jinja_run *run, jinja_value string, jinja_value characters, bool among,
                   bool from_end)
{
    td_text rest = jinja_text(string);

    while (rest.size > 0) {
        const size_t size = (from_end ? td_last_character(rest) : td_character_at(rest.data)).size;

        if (is_among(run, rest.data + (from_end ? rest.size - size : 0), characters) != among) {
            break;
        }
        rest = (td_text){rest.data + (from_end ? 0 : size), rest.size - size};
    }
    return string.count - rest.size;
}

// Removes `size` bytes from one end of the string, and returns them.
static jinja_value take(jinja_value *string, size_t size, bool from_end)
{
    const size_t cut = from_end ? string->count - size : size;
    const jinja_value first = jinja_substring(*string, 0, cut);
    const jinja_value last = jinja_substring(*string, cut, string->count);

    *string = from_end ? first : last;
    return from_end ? last : first;
}

jinja_value jinja_strip(jinja_run *run, jinja_value string, jinja_value characters, jinja_ends ends)
{
    if (ends & JINJA_START) {
        take(&string, span(run, string, characters, true, false), false);
    }
    if (ends & JINJA_END) {
        take(&string, span(run, string, characters, true, true), true);
    }
    return string;
}

static jinja_value split_words(jinja_run *run, jinja_value rest, int64_t count, bool from_end)
{
    const jinja_value space = JINJA_VALUE(NONE);
    jinja_value words = jinja_new_list(run, 4);

    for (;;) {
        take(&rest, span(run, rest, space, true, from_end), from_end);
        if (rest.count == 0) {
            return words;
        }
        const size_t size =
            words.count == count ? rest.count : span(run, rest, space, false, from_end);
        jinja_append(run, &words, take(&rest, size, from_end));
    }
}

static jinja_value split_at(jinja_run *run, jinja_value rest, jinja_value separator, int64_t count,
                            bool from_end)
{
    jinja_value parts = jinja_new_list(run, 4);
    ptrdiff_t at;

    if (separator.count == 0) {
        jinja_fail(run, "the separator is empty");
    }
    while (parts.count != count && (at = jinja_search(run, rest, separator, from_end)) >= 0) {
        const size_t size = from_end ? rest.count - separator.count - at : at;
        jinja_append(run, &parts, take(&rest, size, from_end));
        take(&rest, separator.count, from_end);
    }
    jinja_append(run, &parts, rest);
    return parts;
}

jinja_value jinja_split(jinja_run *run, jinja_value string, jinja_value separator, int64_t count,
                        bool from_end)
{
    const jinja_value parts =
        jinja_is_given(separator)
            ? split_at(run, string, jinja_need_string(run, separator), count, from_end)
            : split_words(run, string, count, from_end);

    for (size_t i = 0; from_end && i < parts.count / 2; i++) {
        const jinja_value part = parts.items[i];
        parts.items[i] = parts.items[parts.count - 1 - i];
        parts.items[parts.count - 1 - i] = part;
    }
    return parts;
}

jinja_value jinja_replace(jinja_run *run, jinja_value string, jinja_value old, jinja_value new,
                          int64_t count)
{
    const size_t start = run->size;
    int64_t done = 0;
    ptrdiff_t at;

    while (done != count && (at = jinja_search(run, string, old, false)) >= 0) {
        // The empty string is found before each character, and at the end.
        if (old.count == 0 && done > 0) {
            if (string.count == 0) {
                break;
            }
            at = td_character_at(string.bytes).size;
        }
        jinja_write(run, take(&string, at, false));
        jinja_write(run, new);
        take(&string, old.count, false);
        done++;
    }
    if (done == 0) {
        return string;
    }
    jinja_write(run, string);
    return jinja_capture(run, start);
}

static bool ends_line(uint32_t code)
{
    return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

jinja_value jinja_split_lines(jinja_run *run, jinja_value string, bool keeps_ends)
{
    jinja_value lines = jinja_new_list(run, 4);
    size_t start = 0;

    jinja_spend_bytes(run, 4 * (size_t)string.count);
    for (size_t at = 0, end; at < string.count; at = end) {
        const td_character character = td_character_at(string.bytes + at);

        end = at + character.size;
        if (ends_line(character.code)) {
            end += character.code == '\r' && end < string.count && string.bytes[end] == '\n';
            jinja_append(run, &lines, jinja_substring(string, start, keeps_ends ? end : at));
            start = end;
        }
    }
    if (start < string.count) {
        jinja_append(run, &lines, jinja_substring(string, start, string.count));
    }
    return lines;
}

static bool has_case(uint32_t code)
{
    return strstr("Lu Ll Lt", td_category(code)) != NULL;
}

// A letter with no capital of its own, such as ß, becomes the capitals of those that it folds to.
static void write_capital(jinja_run *run, uint32_t code, uint8_t origin, bool is_title)
{
    utf8proc_int32_t codes[4] = {(utf8proc_int32_t)code};
    utf8proc_ssize_t count = 1;

    if (code >= 0x80 && strcmp(td_category(code), "Ll") == 0) {
        count = utf8proc_decompose_char(codes[0], codes, TD_COUNT(codes), UTF8PROC_CASEFOLD, NULL);
    }
    jinja_write_character(run, (is_title ? utf8proc_totitle : utf8proc_toupper)(codes[0]), origin);
    for (utf8proc_ssize_t i = 1; i < count; i++) {
        jinja_write_character(run, is_title ? codes[i] : utf8proc_toupper(codes[i]), origin);
    }
}

static void write_small(jinja_run *run, uint32_t code, uint8_t origin, bool ends_word)
{
    if (code == U'İ') {
        jinja_write_format(run, origin, "i\u0307");
    } else if (code == U'Σ' && ends_word) {
        jinja_write_character(run, U'ς', origin);
    } else {
        jinja_write_character(run, utf8proc_tolower((utf8proc_int32_t)code), origin);
    }
}

static bool wants_capital(jinja_case wanted, size_t at, uint32_t before)
{
    switch (wanted) {
    case JINJA_TITLE:
        return !has_case(before);
    case JINJA_TITLE_WORDS:
        return jinja_is_space(before) || (before && before < 0x80 && strchr("-({[<", (int)before));
    default:
        return wanted == JINJA_UPPER || (wanted == JINJA_CAPITALIZED && at == 0);
    }
}

jinja_value jinja_change_case(jinja_run *run, jinja_value string, jinja_case wanted)
{
    const size_t start = run->size;
    uint32_t before = ' ';

    jinja_spend(run, string.count);
    for (size_t at = 0, end; at < string.count; at = end) {
        const td_character character = td_character_at(string.bytes + at);
        const uint8_t origin = jinja_origin_at(string, at);

        end = at + character.size;
        if (wants_capital(wanted, at, before)) {
            write_capital(run, character.code, origin,
                          wanted == JINJA_CAPITALIZED || wanted == JINJA_TITLE);
        } else {
            write_small(
                run, character.code, origin,
                character.code >= 0x80 && has_case(before) &&
                    (end == string.count || !has_case(td_character_at(string.bytes + end).code)));
        }
        before = character.code;
    }
    return jinja_capture(run, start);
}

jinja_value jinja_escape(jinja_run *run, jinja_value string)
{
    static const char *const entities[128] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['\''] = "&#39;", ['"'] = "&#34;",
    };
    const size_t start = run->size;
    size_t written = 0;

    if (string.is_markup) {
        return string;
    }
    for (size_t at = 0; at < string.count; at++) {
        const uint8_t byte = (uint8_t)string.bytes[at];

        if (byte < TD_COUNT(entities) && entities[byte]) {
            jinja_write(run, jinja_substring(string, written, at));
            jinja_write_format(run, jinja_origin_at(string, at), "%s", entities[byte]);
            written = at + 1;
        }
    }
    jinja_write(run, jinja_substring(string, written, string.count));
    string = jinja_capture(run, start);
    string.is_markup = true;
    return string;
}
