// Messages, text and JSON.
#include "clients/cli/output.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "clients/cli/commands.h"

void td_report(const char *format, ...)
{
    char message[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fputs("tensorctl: ", stderr);
    td_print_label(stderr, td_text_from(message));
    fputc('\n', stderr);
}

void td_report_command(const td_buffer *command)
{
    if (command->size > 0 && !command->failed) {
        fputs("  ", stderr);
        td_print_label(stderr, (td_text){command->data, command->size});
        fputc('\n', stderr);
    }
}

int td_report_failure(const tensord_error *error)
{
    if (error->status == TENSORD_UNAUTHENTICATED) {
        td_report("%s. Name the file with the daemon's token in --token-file or TENSORD_TOKEN_FILE",
                  error->message);
    } else {
        td_report("%s", error->message);
    }
    return error->status == TENSORD_INTERRUPTED ? TD_EXIT_INTERRUPTED : TD_EXIT_FAILED;
}

td_text td_text_of(const tensord_value *value)
{
    const char *data = tensord_value_data(value);
    return data ? (td_text){data, tensord_value_count(value)} : (td_text){"", 0};
}

td_text td_text_from(const char *string)
{
    return (td_text){string, strlen(string)};
}

td_text td_text_in(const td_buffer *buffer)
{
    return (td_text){buffer->data ? buffer->data : "", buffer->size};
}

td_text td_text_after(td_text text, size_t size)
{
    size = TD_MIN(size, text.size);
    return (td_text){text.data + size, text.size - size};
}

bool td_starts_with(td_text text, td_text prefix)
{
    return prefix.size == 0 ||
           (text.size >= prefix.size && memcmp(text.data, prefix.data, prefix.size) == 0);
}

bool td_is_one_of(char byte, const char *bytes)
{
    return byte != '\0' && strchr(bytes, byte);
}

const char *td_plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

static json_t *container_to_json(const tensord_value *value)
{
    const bool is_map = tensord_value_kind(value) == TENSORD_MAP;
    json_t *container = is_map ? json_object() : json_array();

    for (size_t i = 0; container && i < tensord_value_count(value); i++) {
        const tensord_value *key = tensord_value_key(value, i);
        json_t *item = td_json_of(tensord_value_at(value, i));
        if (is_map ? json_object_setn_new(container, tensord_value_data(key),
                                          tensord_value_count(key), item)
                   : json_array_append_new(container, item)) {
            json_decref(container);
            return NULL;
        }
    }
    return container;
}

json_t *td_json_of(const tensord_value *value)
{
    switch (tensord_value_kind(value)) {
    case TENSORD_BOOL:
        return json_boolean(tensord_value_bool(value));
    case TENSORD_INTEGER:
        return json_integer(tensord_value_integer(value));
    case TENSORD_REAL:
        return isfinite(tensord_value_real(value)) ? json_real(tensord_value_real(value))
                                                   : json_null();
    case TENSORD_STRING:
    case TENSORD_BYTES:
        return json_stringn(tensord_value_data(value), tensord_value_count(value));
    case TENSORD_LIST:
    case TENSORD_MAP:
        return container_to_json(value);
    default:
        return json_null();
    }
}

int td_print_json(const tensord_value *value)
{
    json_t *json = td_json_of(value);
    const int status = td_print_document(json);

    json_decref(json);
    return status;
}

int td_print_document(const json_t *document)
{
    // An f32 survives 9 digits.
    char *line = json_dumps(document, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));

    if (!line) {
        td_report("the result cannot be written as JSON");
        return TD_EXIT_FAILED;
    }
    td_print_json_text(stdout, td_text_from(line));
    putchar('\n');
    free(line);
    return TD_EXIT_OK;
}

bool td_can_redraw(FILE *out)
{
    const char *terminal = getenv("TERM");
    return isatty(fileno(out)) && !(terminal && strcmp(terminal, "dumb") == 0);
}

double td_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
