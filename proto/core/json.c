// When an allocation fails, Jansson's lexer drops a byte and goes on: it then gives a wrong value,
// reads past its buffer or aborts. So the allocator leaves the parse instead of returning to it,
// and frees what the parse had taken.
#include "proto/core/json.h"

#include <ctype.h>
#include <malloc.h>
#include <setjmp.h>

#include "proto/core/alloc.h"
#include "proto/core/buffer.h"
#include "proto/core/list.h"

// It lies at the end of a block, so that the block is an ordinary one once the parse is over.
typedef struct {
    td_link link;
    void *block;
} trailer;

static _Thread_local struct {
    bool is_running;
    td_link blocks;
    jmp_buf way_out;
} parse;

static trailer *trailer_of(char *block)
{
    const size_t room = malloc_usable_size(block) - sizeof(trailer);

    return (trailer *)(void *)(block + room - room % _Alignof(trailer));
}

static void *allocate(size_t size)
{
    if (!parse.is_running) {
        return td_resize(NULL, 1, size);
    }
    void *block = td_resize(NULL, 1, TD_ROUND_UP(size, _Alignof(trailer)) + sizeof(trailer));
    if (!block) {
        longjmp(parse.way_out, 1);
    }
    trailer *end = trailer_of(block);
    end->block = block;
    td_list_append(&parse.blocks, &end->link);
    return block;
}

static void release(void *block)
{
    if (parse.is_running && block) {
        td_list_remove(&trailer_of(block)->link);
    }
    td_free(block);
}

// Jansson has one allocator for the process, which must be set before any thread uses it.
__attribute__((constructor)) static void install(void)
{
    json_set_alloc_funcs(allocate, release);
}

td_status td_json_parse(json_t **value, td_text text, size_t flags, json_error_t *cause)
{
    td_list_init(&parse.blocks);
    if (setjmp(parse.way_out) != 0) {
        parse.is_running = false;
        TD_LIST_EACH (link, &parse.blocks) {
            td_free(TD_CONTAINER_OF(link, trailer, link)->block);
        }
        *value = NULL;
        return TD_OUT_OF_MEMORY;
    }
    parse.is_running = true;
    *value = json_loadb(text.data, text.size, flags, cause);
    parse.is_running = false;
    return *value ? TD_OK : TD_INVALID_ARGUMENT;
}

// ---- Python's numbers ----

static bool is_in_word(char byte)
{
    return isalnum((unsigned char)byte) || byte == '-' || byte == '+' || byte == '.';
}

// A string, a number or a name, or else one byte.
static td_text token_at(td_text text, size_t start)
{
    size_t end = start + 1;

    if (text.data[start] == '"') {
        while (end < text.size && text.data[end] != '"') {
            end += text.data[end] == '\\' ? 2 : 1;
        }
        end = TD_MIN(end + 1, text.size);
    } else if (is_in_word(text.data[start])) {
        while (end < text.size && is_in_word(text.data[end])) {
            end++;
        }
    }
    return (td_text){text.data + start, end - start};
}

static bool is_not_finite(td_text token)
{
    return (token.size == 3 && memcmp(token.data, "NaN", 3) == 0) ||
           (token.size == 8 && memcmp(token.data, "Infinity", 8) == 0) ||
           (token.size == 9 && memcmp(token.data, "-Infinity", 9) == 0);
}

static bool is_huge_integer(td_text token)
{
    const size_t sign = token.data[0] == '-';
    const char *largest = sign ? "9223372036854775808" : "9223372036854775807";
    const size_t digits = token.size - sign;

    if (digits < strlen(largest)) {
        return false;
    }
    for (size_t i = sign; i < token.size; i++) {
        if (!isdigit((unsigned char)token.data[i])) {
            return false;
        }
    }
    return digits > strlen(largest) || memcmp(token.data + sign, largest, digits) > 0;
}

td_status td_json_parse_python(json_t **value, td_text text, size_t flags, json_error_t *cause)
{
    td_buffer strict = {0};
    size_t copied = 0;

    for (size_t at = 0; at < text.size;) {
        const td_text token = token_at(text, at);
        const bool is_quoted = is_not_finite(token);

        if (is_quoted || is_huge_integer(token)) {
            td_buffer_append(&strict, text.data + copied, at - copied);
            td_write(&strict, is_quoted ? "\"" : "");
            td_buffer_append(&strict, token.data, token.size);
            td_write(&strict, is_quoted ? "\"" : ".0");
            copied = at + token.size;
        }
        at += token.size;
    }
    if (copied > 0) {
        td_buffer_append(&strict, text.data + copied, text.size - copied);
        text = (td_text){strict.data, strict.size};
    }
    *value = NULL;

    const td_status status =
        strict.failed ? TD_OUT_OF_MEMORY : td_json_parse(value, text, flags, cause);
    td_buffer_free(&strict);
    return status;
}
