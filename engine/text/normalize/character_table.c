// The bytes are the size of the trie, the trie, and the replacements. The trie is a double array in
// the format of the library darts-clone: the unit for a node's child lies at the node's base xor
// the child's byte, and the unit at the base itself has the value of a key that ends at the node.
#include "engine/text/normalize/character_table.h"

#include <string.h>

#include "engine/text/pipeline.h"
#include "proto/core/alloc.h"
#include "proto/core/utf8.h"

#define IS_VALUE 0x80000000 // in a unit that holds one
#define ENDS_KEY 0x100
#define IS_FAR 0x200 // its offset counts in blocks of 256

static uint32_t base_of(const td_character_table *table, uint32_t node)
{
    const uint32_t unit = table->units[node];

    return node ^ (unit >> 10 << (unit & IS_FAR ? 8 : 0));
}

// Moves to a child, if there is one for the byte.
static inline bool descend(uint32_t *node, const td_character_table *table, uint8_t byte)
{
    *node = base_of(table, *node) ^ byte;
    return byte != 0 && *node < table->unit_count &&
           (table->units[*node] & (IS_VALUE | 0xFF)) == byte;
}

// For a node that ends a key. `data` is NULL if it points outside the table.
static td_text replacement_at(const td_character_table *table, uint32_t node)
{
    const uint32_t base = base_of(table, node);
    const size_t start = base < table->unit_count ? table->units[base] & ~IS_VALUE : SIZE_MAX;

    if (start >= table->replacements.size) {
        return (td_text){0};
    }
    const char *data = table->replacements.data + start;
    const size_t most = TD_MIN(table->replacements.size - start, TD_MAX_STAGE_TEXT + 1);
    return (td_text){data, strnlen(data, most)};
}

td_text td_character_table_find(const td_character_table *table, td_text text)
{
    uint32_t node = 0;

    for (size_t at = 0; at < text.size && descend(&node, table, (uint8_t)text.data[at]); at++) {
        if (table->units[node] & ENDS_KEY) {
            return replacement_at(table, node);
        }
    }
    return (td_text){0};
}

// ---- Reading ----

static td_status fail_broken(td_error *error)
{
    return td_fail(error, TD_INVALID_ARGUMENT, "its precompiled_charsmap is broken");
}

// Returns the number of bytes, or 0 if the text is not base64.
static size_t decode_base64(uint8_t *out, td_text text)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint32_t bits = 0;
    size_t size = 0;

    for (size_t at = 0; at < text.size && text.data[at] != '='; at++) {
        const char *digit = memchr(digits, text.data[at], sizeof digits - 1);

        if (!digit) {
            return 0;
        }
        bits = bits << 6 | (uint32_t)(digit - digits);
        if (at % 4 > 0) {
            out[size++] = (uint8_t)(bits >> (6 - 2 * (at % 4)));
        }
    }
    return size;
}

static bool check_key(td_character_table *table, uint32_t node, size_t key_size)
{
    const td_text text = replacement_at(table, node);

    table->growth = (uint32_t)TD_MAX(table->growth, TD_DIVIDE_UP(text.size, key_size));
    return text.data && text.size <= TD_MAX_STAGE_TEXT &&
           td_utf8_valid_prefix(text.data, text.size) == text.size;
}

// Keys share their ends, so it visits each node once, by the shortest way. `depths` is zeroed.
static bool check_keys(td_character_table *table, uint8_t *depths)
{
    depths[0] = 1;
    for (uint8_t depth = 1; depth <= TD_MAX_TABLE_KEY; depth++) {
        for (uint32_t parent = 0; parent < table->unit_count; parent++) {
            for (int byte = 1; byte < 256 && depths[parent] == depth; byte++) {
                uint32_t node = parent;

                if (!descend(&node, table, (uint8_t)byte)) {
                    continue;
                }
                if (!(table->units[node] & ENDS_KEY)) {
                    depths[node] = depths[node] ? depths[node] : depth + 1;
                } else if (!check_key(table, node, depth)) {
                    return false;
                }
            }
        }
    }
    return true;
}

td_status td_character_table_read(td_character_table *table, td_text base64, td_error *error)
{
    table->block = TD_NEW(uint32_t, base64.size / 4 + 1);
    if (!table->block) {
        return td_fail_memory(error);
    }
    const size_t size = decode_base64((uint8_t *)table->block, base64);
    const size_t trie_size = table->block[0];
    const size_t trie_end = sizeof(uint32_t) + trie_size;

    if (trie_size == 0 || trie_size % sizeof(uint32_t) != 0 || trie_end > size) {
        return fail_broken(error);
    }
    table->units = table->block + 1;
    table->unit_count = trie_size / sizeof(uint32_t);
    table->replacements = (td_text){(const char *)table->block + trie_end, size - trie_end};
    table->growth = 1;

    uint8_t *depths = TD_NEW(uint8_t, table->unit_count);
    const td_status status = !depths                     ? td_fail_memory(error)
                             : check_keys(table, depths) ? TD_OK
                                                         : fail_broken(error);
    td_free(depths);
    return status;
}

void td_character_table_free(td_character_table *table)
{
    td_free(table->block);
}
