// Finds the name that a call probably meant, and lists the others.
#include "engine/pool/model_names.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "proto/core/utf8.h"

enum {
    LIST_SIZE = 150, // bytes of names
    MOST_TYPOS = 2,
    SHORTEST_PART = 3,
};

#define FAR SIZE_MAX

bool td_spells(td_text text, const char *string)
{
    return text.data && strlen(string) == text.size && memcmp(string, text.data, text.size) == 0;
}

td_status td_check_label(const char *what, td_text text, int most, td_error *error)
{
    if (text.size == 0 || text.size > (size_t)most) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s has %s bytes, expected 1 to %s", what,
                       td_count_text((int64_t)text.size).text, td_count_text(most).text);
    }

    bool plain = td_utf8_valid_prefix(text.data, text.size) == text.size;
    for (size_t i = 0; i < text.size; i++) {
        plain &= (unsigned char)text.data[i] >= ' ';
    }
    return plain ? TD_OK
                 : td_fail(error, TD_INVALID_ARGUMENT,
                           "%s must be UTF-8 with no control characters", what);
}

// ---- Nearness ----

// What follows the last slash, in small letters and without punctuation.
typedef struct {
    char text[NAME_MAX + 1];
    size_t size;
} bare_name;

static bare_name bare(td_text name)
{
    bare_name result = {"", 0};

    for (size_t i = 0; i < name.size && result.size < NAME_MAX; i++) {
        const unsigned char byte = (unsigned char)name.data[i];

        if (byte == '/' && i + 1 < name.size) {
            result.size = 0;
        } else if (isalnum(byte) || byte > SCHAR_MAX) {
            result.text[result.size++] = (char)tolower(byte);
        }
    }
    result.text[result.size] = '\0';
    return result;
}

// Whether `a` becomes `b` by adding, dropping or changing at most that many bytes.
static bool is_within(const char *a, const char *b, size_t typos)
{
    for (; *a && *a == *b; a++) {
        b++;
    }
    if (*a == *b || typos == 0) {
        return *a == *b;
    }
    return (*a && is_within(a + 1, b, typos - 1)) || (*b && is_within(a, b + 1, typos - 1)) ||
           (*a && *b && is_within(a + 1, b + 1, typos - 1));
}

// A typo is nearer than a name that the other is a part of. A short name has room for fewer typos.
static size_t distance_between(td_text asked, const char *candidate)
{
    const bare_name a = bare(asked);
    const bare_name b = bare((td_text){candidate, strlen(candidate)});
    const size_t shorter = TD_MIN(a.size, b.size);

    for (size_t typos = 0; shorter > 0 && typos <= TD_MIN(shorter / 3, MOST_TYPOS); typos++) {
        if (is_within(a.text, b.text, typos)) {
            return typos;
        }
    }
    return shorter >= SHORTEST_PART && (strstr(a.text, b.text) || strstr(b.text, a.text))
               ? MOST_TYPOS + TD_MAX(a.size, b.size) - shorter
               : FAR;
}

// ---- The message ----

static void append(td_known_names *known, const char *before, const char *text)
{
    const size_t room = sizeof known->lists - known->used;
    const size_t size = (size_t)snprintf(known->lists + known->used, room, "%s%s", before, text);

    known->used += TD_MIN(size, room - 1);
}

static void end_list(td_known_names *known)
{
    if (known->left_out > 0) {
        append(known, known->count > known->left_out ? " and " : "",
               td_count_text((int64_t)known->left_out).text);
        append(known, " more", "");
    } else if (known->used > 0 && known->count == 0) {
        append(known, "none", "");
    }
}

void td_known_names_begin(td_known_names *known, const char *heading)
{
    end_list(known);
    append(known, "; ", heading);
    append(known, ": ", "");
    known->room_end = known->used + LIST_SIZE;
    known->count = known->left_out = 0;
}

void td_known_names_add(td_known_names *known, const char *name, const char *source)
{
    if (known->asked.size <= PATH_MAX) {
        const size_t by_name = distance_between(known->asked, name);
        const size_t by_source = source == name ? FAR : distance_between(known->asked, source);
        const size_t distance = TD_MIN(by_name, by_source);

        if (distance < (known->nearest ? known->distance : FAR)) {
            known->nearest = name;
            known->distance = distance;
        }
    }
    if (known->left_out == 0 && known->used + strlen(name) <= known->room_end) {
        append(known, known->count > 0 ? ", " : "", name);
    } else {
        known->left_out++;
    }
    known->count++;
}

td_status td_known_names_refuse(td_known_names *known, td_error *error)
{
    const td_text asked = known->asked;
    const int shown = (int)TD_MIN(asked.size, 128);

    end_list(known);
    if (!asked.data) {
        return td_fail(error, TD_NOT_FOUND,
                       "model is needed, since a model of the folder is never the default%s",
                       known->lists);
    }
    return known->nearest
               ? td_fail(error, TD_NOT_FOUND, "no model is named '%.*s' (did you mean '%s'?)%s",
                         shown, asked.data, known->nearest, known->lists)
               : td_fail(error, TD_NOT_FOUND, "no model is named '%.*s'%s", shown, asked.data,
                         known->lists);
}
