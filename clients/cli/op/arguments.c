// Reads the command line of tensorctl op.
#include "clients/cli/op/arguments.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "clients/cli/output.h"
#include "proto/core/alloc.h"
#include "proto/wire/message.h"

typedef struct {
    char **next; // ends with NULL
    td_text flag;
    const char *attached; // the value after '=' or a flag's letter, or NULL
} cursor;

static bool read_bool(tensord_argument *truth, const char *text)
{
    *truth = tensord_boolean(strcasecmp(text, "true") == 0);
    return strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0;
}

bool td_read_number(tensord_argument *number, const char *text)
{
    char *end;

    errno = 0;
    *number = text[0] == '-' ? tensord_integer(strtoll(text, &end, 10))
                             : tensord_unsigned(strtoull(text, &end, 10));
    if (*end || errno || strchr(text + (text[0] == '-'), '-')) {
        *number = tensord_real(strtod(text, &end));
    }
    return (end > text && !*end) || read_bool(number, text);
}

// Takes 2,3 and also what people paste: [2, 3], (2, 3) and 2x3. Nothing at all is an empty list.
static bool read_list(tensord_argument *list, td_attribute_store *store, bool has_reals,
                      const char *text)
{
    size_t count = 0;
    char *end;

    for (text += strspn(text, "[( "); text[strspn(text, "]) ")] != '\0'; count++) {
        if (count == TENSORD_MAX_RANK) {
            return false;
        }
        errno = 0;
        if (has_reals) {
            store->reals[count] = strtod(text, &end);
        } else {
            store->integers[count] = strtoll(text, &end, 10);
        }
        if (end == text || errno || !strchr(",x]) ", *end)) {
            return false;
        }
        text = end + strspn(end, " ");
        text += *text == ',' || *text == 'x';
    }
    *list =
        has_reals ? tensord_reals(store->reals, count) : tensord_integers(store->integers, count);
    return true;
}

static td_status take_value(const char **value, cursor *at, td_error *error)
{
    *value = at->attached ? at->attached : *at->next;
    if (!*value) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%.*s needs a value", TD_QUOTED(at->flag));
    }
    at->next += !at->attached;
    return TD_OK;
}

static const tensord_value *find_attribute(const tensord_value *description, const char *name)
{
    const tensord_value *attributes = tensord_value_find(description, "attrs");

    for (size_t i = 0; i < tensord_value_count(attributes); i++) {
        const tensord_value *attribute = tensord_value_at(attributes, i);
        if (td_text_equals(td_text_of(tensord_value_find(attribute, "name")), name)) {
            return attribute;
        }
    }
    return NULL;
}

static td_status read_value(tensord_argument *value, td_attribute_store *store, td_text type,
                            cursor *at, td_error *error)
{
    const char *expected = NULL;
    const char *text = "true";

    // A bare flag is true. A true or false after it is its value, and not an input.
    if (!td_text_equals(type, "bool") || at->attached ||
        (*at->next && read_bool(value, *at->next))) {
        TD_TRY(take_value(&text, at, error));
    }
    if (td_text_equals(type, "bool")) {
        expected = read_bool(value, text) ? NULL : "true or false";
    } else if (td_text_equals(type, "string")) {
        *value = tensord_string(text);
    } else if (td_text_equals(type, TD_LIST_TYPE)) {
        expected = read_list(value, store, false, text) ? NULL : "up to 8 integers, as in 2,3";
    } else if (td_text_equals(type, "reals")) {
        expected = read_list(value, store, true, text) ? NULL : "up to 8 numbers, as in 2,1.5";
    } else {
        expected = td_read_number(value, text) ? NULL : "a number";
    }
    if (expected) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%.*s takes %s, not '%s'", TD_QUOTED(at->flag),
                       expected, text);
    }
    return TD_OK;
}

static td_status read_attribute(td_op_arguments *line, const tensord_value *description, cursor *at,
                                td_error *error)
{
    td_attribute_store *store = &line->stores[line->attribute_count];
    const size_t dashes = strspn(at->flag.data, "-");

    snprintf(store->name, sizeof store->name, "%.*s", (int)(at->flag.size - dashes),
             at->flag.data + dashes);
    for (char *dash; (dash = strchr(store->name, '-'));) {
        *dash = '_';
    }
    const tensord_value *declared = find_attribute(description, store->name);
    if (!declared) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s has no option %.*s. See 'tensorctl op %s --help'", line->op,
                       TD_QUOTED(at->flag), line->op);
    }
    tensord_attribute *attribute = &line->attributes[line->attribute_count++];
    attribute->name = store->name;
    return read_value(&attribute->value, store, td_text_of(tensord_value_find(declared, "type")),
                      at, error);
}

static bool is_flag(const cursor *at, const char *letter, const char *name)
{
    return (letter && td_text_equals(at->flag, letter)) || td_text_equals(at->flag, name);
}

static td_status read_flag(td_op_arguments *line, const tensord_value *description, cursor *at,
                           td_error *error)
{
    if (is_flag(at, "-h", "--help")) {
        line->wants_help = true;
        return TD_OK;
    }
    if (is_flag(at, "-o", "--output")) {
        return take_value(&line->outputs[line->output_count++], at, error);
    }
    if (is_flag(at, "-a", "--address")) {
        return take_value(&line->connection.address, at, error);
    }
    if (is_flag(at, NULL, "--token-file")) {
        return take_value(&line->connection.token_file, at, error);
    }
    if (is_flag(at, NULL, "--ca-file")) {
        return take_value(&line->connection.ca_file, at, error);
    }
    if (!line->op) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "op has no option %.*s; an attribute comes after the op's name",
                       TD_QUOTED(at->flag));
    }
    return description ? read_attribute(line, description, at, error) : TD_OK;
}

static void split_flag(cursor *at, const char *word)
{
    const size_t size = word[1] == '-' ? strcspn(word, "=") : 2;

    at->flag = (td_text){word, size};
    at->attached = word[size] ? word + size + (word[size] == '=') : NULL;
}

td_status td_op_arguments_read(td_op_arguments *line, const tensord_value *description, int argc,
                               char **argv, td_error *error)
{
    cursor at = {.next = argv + 1};
    bool takes_flags = true;

    td_op_arguments_free(line);
    *line = (td_op_arguments){
        .connection = TENSORD_CONNECT_DEFAULTS,
        .inputs = TD_NEW(const char *, (size_t)argc),
        .outputs = TD_NEW(const char *, (size_t)argc),
        .attributes = TD_NEW(tensord_attribute, (size_t)argc),
        .stores = TD_NEW(td_attribute_store, (size_t)argc),
    };
    if (!line->inputs || !line->outputs || !line->attributes || !line->stores) {
        return td_fail_memory(error);
    }
    while (*at.next) {
        const char *word = *at.next++;
        if (takes_flags && strcmp(word, "--") == 0) {
            takes_flags = false;
        } else if (takes_flags && word[0] == '-' && word[1] &&
                   !td_read_number(&(tensord_argument){0}, word)) {
            split_flag(&at, word);
            TD_TRY(read_flag(line, description, &at, error));
        } else if (line->op) {
            line->inputs[line->input_count++] = word;
        } else {
            line->op = word;
        }
    }
    return TD_OK;
}

void td_op_arguments_free(td_op_arguments *line)
{
    td_free(line->inputs);
    td_free(line->outputs);
    td_free(line->attributes);
    td_free(line->stores);
}
