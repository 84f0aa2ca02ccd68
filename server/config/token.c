// Reads and compares the tokens.
#include "server/config/token.h"

#include <string.h>

#include "server/config/text_file.h"

static td_status read_lines(td_token_file *file, char *text, td_error *error)
{
    const bool has_several_lines = strpbrk(text, "\r\n") != NULL;

    file->tokens = td_arena_alloc(&file->arena, strlen(text) / 2 + 1, sizeof *file->tokens);
    file->numbers = td_arena_alloc(&file->arena, strlen(text) / 2 + 1, sizeof *file->numbers);
    if (!file->tokens || !file->numbers) {
        return td_fail_memory(error);
    }
    while (text) {
        const char *line = td_trim(strsep(&text, "\r\n"));
        const size_t size = strlen(line);

        if (size == 0 || (has_several_lines && *line == '#')) {
            continue;
        }
        if (size > TD_MAX_TOKEN_SIZE) {
            return td_fail(error, TD_TOO_LARGE, "token %zu has %zu bytes; the limit is %d",
                           file->count + 1, size, TD_MAX_TOKEN_SIZE);
        }
        file->numbers[file->count] = file->next_number++;
        file->tokens[file->count++] = (td_text){line, size};
    }
    if (file->count == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the file is empty, or all comments; fill it with: openssl rand -hex 32");
    }
    return TD_OK;
}

td_status td_token_file_read(td_token_file *file, const char *path, td_error *error)
{
    char *text;

    if (td_text_file_read(&text, path, &file->arena, error) != TD_OK) {
        return td_error_prefix(error, "token file");
    }
    if (read_lines(file, td_trim(text), error) != TD_OK) {
        return td_error_prefix(error, "token file: %s", path);
    }
    return TD_OK;
}

void td_token_file_free(td_token_file *file)
{
    td_arena_free(&file->arena);
}

void td_token_file_follow(td_token_file *file, const td_token_file *earlier)
{
    file->next_number = earlier->next_number;
    for (size_t i = 0; i < file->count; i++) {
        if (td_token_find(&file->numbers[i], earlier, file->tokens[i], &(td_error){0}) != TD_OK) {
            file->numbers[i] = file->next_number++;
        }
    }
}

td_status td_token_find(size_t *number, const td_token_file *file, td_text given, td_error *error)
{
    char padded[TD_MAX_TOKEN_SIZE] = {0};
    size_t found = 0; // one more than the index

    memcpy(padded, given.data, TD_MIN(given.size, sizeof padded));
    for (size_t i = 0; i < file->count; i++) {
        const td_text token = file->tokens[i];

        // It is volatile so that the compiler cannot leave the loop at the first difference.
        volatile size_t difference = token.size ^ given.size;
        for (size_t at = 0; at < token.size; at++) {
            difference |= (uint8_t)(token.data[at] ^ padded[at]);
        }
        const size_t mask = (size_t)0 - (difference == 0);
        found = (found & ~mask) | ((i + 1) & mask);
    }
    if (found == 0) {
        return td_fail(
            error, TD_UNAUTHENTICATED, "the token is wrong%s",
            memchr(padded, '\n', sizeof padded)
                ? ": it has several lines. A client's token file holds only its own token"
                : "");
    }
    *number = file->numbers[found - 1];
    return TD_OK;
}
