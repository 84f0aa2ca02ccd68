// Tells from a file's first bytes, and from its name, whether it is text, and if not what it is.
#ifndef TD_CLI_CORPUS_FILE_KINDS_H
#define TD_CLI_CORPUS_FILE_KINDS_H

#include "clients/cli/corpus/options.h"

#define TD_SIGNATURE_SIZE 512 // the bytes at the start that can tell a kind of file

typedef enum {
    TD_FILE_TEXT,
    TD_FILE_GZIP,
    TD_FILE_COMPRESSED, // in another way
    TD_FILE_ARCHIVE,
    TD_FILE_UNREADABLE,
} td_file_class;

typedef struct {
    td_file_class class;
    const char *what;      // an unreadable one is
    const char *converter; // a command that turns it into JSON Lines, or NULL
} td_file_kind;

// `start` is the whole file, its first line, or at least TD_SIGNATURE_SIZE bytes.
td_file_kind td_file_kind_of(td_text start, td_text name, const td_corpus_options *options);

// `extensions` is a list such as "csv tsv".
bool td_has_extension(td_text name, const char *extensions);

// The name of what a compressed file holds.
td_text td_uncompressed_name(td_text name);

#endif
