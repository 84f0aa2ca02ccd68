// The token file: the secrets, of which each client must show one.
#ifndef TD_SERVER_TOKEN_H
#define TD_SERVER_TOKEN_H

#include "proto/core/status.h"
#include "server/arena.h"

#define TD_MAX_TOKEN_SIZE 1024

typedef struct {
    td_text *tokens;
    size_t *numbers; // a token keeps its own through every reading, and no other ever gets it
    size_t next_number;
    size_t count; // 0 where no token is set
    td_arena arena;
} td_token_file;

// Each line that is not blank is a token, without the white space around it. In a file of several
// lines, one that starts with # is a comment. Free the zeroed `file` even if this fails.
td_status td_token_file_read(td_token_file *file, const char *path, td_error *error);
void td_token_file_free(td_token_file *file);

// Numbers the tokens of a file that has been read again.
void td_token_file_follow(td_token_file *file, const td_token_file *earlier);

// Fails with TD_UNAUTHENTICATED. The time that it takes says nothing of which token `given` is, or
// of how near it comes to one.
td_status td_token_find(size_t *number, const td_token_file *file, td_text given, td_error *error);

#endif
