// The command line of `tensorctl op`. Which flags there are depends on the op, and only the daemon
// knows the ops, so the line is read twice: to find the daemon, and then with the op's description.
#ifndef TD_CLI_OP_ARGUMENTS_H
#define TD_CLI_OP_ARGUMENTS_H

#include "clients/c/tensord.h"
#include "proto/core/base.h"
#include "proto/core/status.h"

#define TD_LIST_TYPE "ints" // what `describe` calls a list of integers

// What an attribute points to.
typedef struct {
    char name[64];
    int64_t integers[TENSORD_MAX_RANK];
    double reals[TENSORD_MAX_RANK];
} td_attribute_store;

// It starts zeroed. Each list has room for an item for each argument.
typedef struct {
    tensord_connect_options connection;
    bool wants_help;
    const char *op; // NULL if none is named
    const char **inputs;
    size_t input_count;
    const char **outputs;
    size_t output_count;
    tensord_attribute *attributes;
    td_attribute_store *stores;
    size_t attribute_count;
} td_op_arguments;

// With a NULL `description`, only `connection`, `wants_help` and `op` are right.
td_status td_op_arguments_read(td_op_arguments *line, const tensord_value *description, int argc,
                               char **argv, td_error *error);
void td_op_arguments_free(td_op_arguments *line);

// Reads an integer, a real, true or false.
bool td_read_number(tensord_argument *number, const char *text);

#endif
