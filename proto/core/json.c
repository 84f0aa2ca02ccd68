// When an allocation fails, Jansson's lexer drops a byte and goes on: it then gives a wrong value,
// reads past its buffer or aborts. So the allocator leaves the parse instead of returning to it,
// and frees what the parse had taken.
#include "proto/core/json.h"

#include <malloc.h>
#include <setjmp.h>

#include "proto/core/alloc.h"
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

static int append_piece(const char *piece, size_t size, void *out)
{
    td_buffer_append(out, piece, size);
    return 0;
}

void td_json_write(td_buffer *out, const json_t *value, size_t flags)
{
    if (json_dump_callback(value, append_piece, out, flags) != 0) {
        out->failed = true;
    }
}
