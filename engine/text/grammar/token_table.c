// Sorts the tokens by their bytes, and lays the tries out from that order.
#include "engine/text/grammar/token_table.h"

#include <stdlib.h>
#include <string.h>

#include "proto/core/alloc.h"
#include "proto/core/utf8.h"

typedef struct {
    uint64_t start; // its first bytes as a number, which settle most comparisons
    const char *bytes;
    int32_t id;
    uint8_t size;
    bool is_plain;
} entry;

static int compare_entries(const void *first, const void *second)
{
    const entry *a = first;
    const entry *b = second;

    if (a->start != b->start) {
        return a->start < b->start ? -1 : 1;
    }

    const int order = memcmp(a->bytes, b->bytes, TD_MIN(a->size, b->size));
    return order != 0 ? order : a->size - b->size;
}

// 0 unless the text is plain.
static size_t count_plain_characters(td_text text)
{
    size_t count = 0;
    bool is_ascii = true;

    for (size_t i = 0; i < text.size; i++) {
        const unsigned char byte = text.data[i];

        if (!td_is_plain_byte(byte)) {
            return 0;
        }
        count += (byte & 0xC0) != 0x80;
        is_ascii &= byte < 0x80;
    }
    return count <= TD_MAX_PLAIN_CHARACTERS &&
                   (is_ascii || td_utf8_valid_prefix(text.data, text.size) == text.size)
               ? count
               : 0;
}

// Fills the masks, and lists the tokens that are text. The mask `special` has the ends on entry.
static size_t survey(td_token_table *table, entry *entries)
{
    const size_t words = table->mask_words;
    size_t count = 0;

    for (int32_t id = 0; id < table->no_token; id++) {
        const td_text piece = td_tokenizer_piece(table->tokenizer, id);

        if (td_mask_has(table->special, id)) {
            td_mask_remove(table->special, id);
        } else if (td_tokenizer_is_special(table->tokenizer, id)) {
            td_mask_add(table->special, id);
        } else if (piece.size > 0 && piece.size <= TD_MAX_TRIE_DEPTH) {
            const size_t characters = count_plain_characters(piece);
            uint64_t start = 0;

            for (size_t i = 0; i < sizeof start; i++) {
                start = start << 8 | (i < piece.size ? (unsigned char)piece.data[i] : 0);
            }
            entries[count++] = (entry){start, piece.data, id, (uint8_t)piece.size, characters > 0};
            table->depth = TD_MAX(table->depth, (uint32_t)piece.size);
            if (characters > 0) {
                td_mask_add(table->plain + characters * words, id);
            }
        }
    }
    for (size_t i = words; i < (TD_MAX_PLAIN_CHARACTERS + 1) * words; i++) {
        table->plain[i] |= table->plain[i - words];
    }
    return count;
}

// A token that has the bytes of the one before gets a last node of its own.
static size_t shared_bytes(const entry *entries, size_t index)
{
    const entry *own = &entries[index];
    size_t shared = 0;

    while (index > 0 && shared < own[-1].size && shared + 1 < own->size &&
           own[-1].bytes[shared] == own->bytes[shared]) {
        shared++;
    }
    return shared;
}

static bool lay_out(td_trie *trie, const entry *entries, size_t count, int32_t no_token)
{
    uint32_t path[TD_MAX_TRIE_DEPTH];
    size_t depth = 0;
    size_t total = 0;

    for (size_t i = 0; i < count; i++) {
        total += entries[i].size - shared_bytes(entries, i);
    }
    trie->nodes = td_alloc_raw(total, sizeof *trie->nodes);
    if (!trie->nodes) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        for (const size_t shared = shared_bytes(entries, i); depth > shared;) {
            trie->nodes[path[--depth]].after = trie->count;
        }
        for (; depth < entries[i].size; depth++) {
            path[depth] = trie->count;
            trie->nodes[trie->count++] = (td_trie_node){
                .after = (uint32_t)total,
                .token = depth + 1 == entries[i].size ? entries[i].id : no_token,
                .byte = (uint8_t)entries[i].bytes[depth],
                .depth = (uint8_t)depth,
            };
        }
    }
    return true;
}

static bool lay_out_tries(td_token_table *table, entry *entries, size_t count)
{
    size_t unusual = 0;

    qsort(entries, count, sizeof *entries, compare_entries);
    if (!lay_out(&table->all, entries, count, table->no_token)) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (!entries[i].is_plain) {
            entries[unusual++] = entries[i];
        }
    }
    return lay_out(&table->unusual, entries, unusual, table->no_token);
}

td_status td_token_table_build(td_token_table *table, const td_tokenizer *tokenizer, int32_t count,
                               td_tokens ends, td_error *error)
{
    entry *entries = td_alloc_raw((size_t)count, sizeof *entries);

    table->tokenizer = tokenizer;
    table->no_token = count;
    table->mask_words = (size_t)count / 32 + 1;
    table->plain = TD_NEW(uint32_t, (TD_MAX_PLAIN_CHARACTERS + 1) * table->mask_words);
    table->special = TD_NEW(uint32_t, table->mask_words);

    bool is_built = entries && table->plain && table->special;
    for (size_t i = 0; is_built && i < ends.count; i++) {
        td_mask_add(table->special, ends.ids[i]);
    }
    is_built = is_built && lay_out_tries(table, entries, survey(table, entries));
    td_free(entries);
    return is_built ? TD_OK : td_fail_memory(error);
}

void td_token_table_free(td_token_table *table)
{
    td_free(table->all.nodes);
    td_free(table->unusual.nodes);
    td_free(table->plain);
    td_free(table->special);
}

int32_t td_find_special_token(const td_token_table *table, td_text text)
{
    for (size_t word = 0; word < table->mask_words && text.size > 0; word++) {
        for (uint32_t bits = table->special[word]; bits != 0; bits &= bits - 1) {
            const int32_t id = (int32_t)(32 * word) + __builtin_ctz(bits);
            const td_text piece = td_tokenizer_piece(table->tokenizer, id);

            if (piece.size == text.size && memcmp(piece.data, text.data, text.size) == 0) {
                return id;
            }
        }
    }
    return TD_NO_TOKEN;
}
