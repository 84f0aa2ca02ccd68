// Checks the names of models, and explains one that is wrong.
#ifndef TD_POOL_MODEL_NAMES_H
#define TD_POOL_MODEL_NAMES_H

#include "proto/core/base.h"
#include "proto/core/status.h"

bool td_spells(td_text text, const char *string);

// For a name or a source, which go into the log and into info. `what` starts the message.
td_status td_check_label(const char *what, td_text text, int most, td_error *error);

// The names that a call could have given. It starts zeroed, but for `asked`.
typedef struct {
    td_text asked; // with no data if the call gave none
    const char *nearest;
    size_t distance; // of that one

    char lists[400];
    size_t used;
    size_t room_end; // of the list that is being written
    size_t count;    // in that list
    size_t left_out; // of those
} td_known_names;

// Starts a list, such as "loaded". There may be two.
void td_known_names_begin(td_known_names *known, const char *heading);
void td_known_names_add(td_known_names *known, const char *name, const char *source);

// Fails with TD_NOT_FOUND, the lists, and any name that is near the one that was asked for.
td_status td_known_names_refuse(td_known_names *known, td_error *error);

#endif
