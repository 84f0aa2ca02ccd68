// Filters, tests, methods and functions. Each is a row in a table.
#ifndef TD_JINJA_BUILTIN_H
#define TD_JINJA_BUILTIN_H

#include "engine/text/jinja/value.h"

#define JINJA_MAX_PARAMETERS 4

typedef struct {
    jinja_value values; // a list
    jinja_value named;  // a dict
} jinja_arguments;

typedef struct {
    jinja_value self; // what is filtered or tested, or whose method is called
    int variant;
    jinja_value given[JINJA_MAX_PARAMETERS]; // for each parameter. Those left out are absent
    jinja_arguments rest;
} jinja_call;

typedef struct jinja_builtin {
    const char *name;
    jinja_value (*function)(jinja_run *run, const jinja_call *call); // NULL if not supported
    const char *parameters[JINJA_MAX_PARAMETERS];
    int required;
    bool takes_rest;
    int variant; // for rows that share a function
} jinja_builtin;

// The tables end with a row that has no name.
extern const jinja_builtin jinja_filters[];
extern const jinja_builtin jinja_list_filters[];
extern const jinja_builtin jinja_tests[];
extern const jinja_builtin jinja_functions[];
extern const jinja_builtin jinja_string_methods[];
extern const jinja_builtin jinja_list_methods[];
extern const jinja_builtin jinja_dict_methods[];

// Each returns NULL for a name that has no row.
const jinja_builtin *jinja_find_builtin(const jinja_builtin *table, td_text name);
const jinja_builtin *jinja_find_filter(td_text name);

jinja_value jinja_call_builtin(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                               jinja_arguments arguments);

static inline jinja_value jinja_or(jinja_value argument, jinja_value otherwise)
{
    return argument.kind == JINJA_ABSENT ? otherwise : argument;
}

static inline int64_t jinja_integer_or(jinja_run *run, jinja_value argument, int64_t otherwise)
{
    return jinja_is_given(argument) ? jinja_need_integer(run, argument) : otherwise;
}

#endif
