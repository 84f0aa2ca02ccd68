// The types that a parameter may have.
#ifndef TD_SERVER_PARAM_TYPES_H
#define TD_SERVER_PARAM_TYPES_H

#include "server/params/param.h"

typedef struct {
    const char *name; // as `describe` gives it
    td_value_reader *read;
} td_param_reader;

extern const td_param_reader td_param_readers[]; // by td_param_type

#endif
