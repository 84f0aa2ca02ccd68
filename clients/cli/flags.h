// A command declares its flags once. The table parses them and prints its --help.
#ifndef TD_CLI_FLAGS_H
#define TD_CLI_FLAGS_H

#include "proto/core/base.h"

// The values of a flag that may be repeated. The owner frees `items` with td_free.
typedef struct {
    const char **items;
    size_t count;
    size_t capacity;
} td_strings;

typedef struct {
    const char *name;
    const char *value; // what --help calls the value; NULL if the flag takes none
    const char *help;
    char letter;
    // Where it goes. `on` may accompany another, to record that the flag was given.
    bool *on;
    bool *off;
    int64_t *count; // a whole number from 0 up
    double *real;
    const char **string;
    td_strings *strings;
} td_flag;

typedef struct {
    const char *usage; // the operand, as in "[PROMPT]"; NULL if the command takes none
    const char *about;
    const td_flag *flags;
    size_t flag_count;
    td_strings *given;    // may be NULL. It gets each flag's name, and then its value or NULL
    td_strings *operands; // if not NULL, the command takes any number, and they are added to it
    bool takes_first;     // but the first is the one `operand`
} td_syntax;

// Returns true if the command should run, with its operand or NULL. Otherwise it has printed the
// help or a complaint, and `status` is the one to exit with.
bool td_flags_parse(const char **operand, int *status, const td_syntax *syntax, int argc,
                    char **argv);

#endif
