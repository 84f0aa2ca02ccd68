// Chat templates: the part of Jinja that they use, as jinja2 runs it inside transformers.
#ifndef TD_JINJA_H
#define TD_JINJA_H

#include <jansson.h>
#include <stdatomic.h>
#include <time.h>

#include "proto/core/base.h"
#include "proto/core/status.h"

#define TD_JINJA_MAX_SOURCE (1 << 20)

// It never changes, so any number of threads may render it at once.
typedef struct td_jinja td_jinja;

// Fails with TD_INVALID_ARGUMENT for a mistake, TD_UNSUPPORTED for what the subset lacks, or
// TD_TOO_LARGE. The source is copied.
td_status td_jinja_compile(td_jinja **compiled, td_text source, td_error *error);
void td_jinja_free(td_jinja *compiled);

// Whether the template names this variable anywhere, such as "tools".
bool td_jinja_mentions(const td_jinja *compiled, const char *variable);

// A template is untrusted. A zero stands for the default.
typedef struct {
    uint64_t steps; // a step is an operation on one value, or on a few bytes
    size_t memory;  // for values, apart from the output
    size_t output;
} td_jinja_limits;

#define TD_JINJA_DEFAULT_STEPS 100000000
#define TD_JINJA_DEFAULT_MEMORY (256 << 20)
#define TD_JINJA_DEFAULT_OUTPUT (64 << 20)

typedef struct {
    // Two objects of variables, which may be NULL. `trusted` wins where both have a name.
    const json_t *data;    // the caller's: messages, tools and the like
    const json_t *trusted; // the model's: bos_token and the like
    // A string in `data` that is exactly one of these words counts as trusted, so that a template
    // can make a special token of a role. NULL ends the list, which may itself be NULL.
    const char *const *trusted_words;
    time_t now;                   // for strftime_now; 0 reads the clock
    const atomic_bool *cancelled; // or NULL
    td_jinja_limits limits;
} td_jinja_input;

typedef struct {
    size_t start;
    size_t end;
} td_jinja_span;

// Ranges of bytes, in order. None is empty, and no two touch.
typedef struct {
    td_jinja_span *items;
    size_t count;
} td_jinja_spans;

typedef struct {
    char *text; // valid UTF-8, with a NUL after it
    size_t size;
    td_jinja_spans from_data; // what came from the strings and keys of `data`, by whatever way
    td_jinja_spans generated; // what `generation` blocks wrote
} td_jinja_output;

// Fails with TD_INVALID_ARGUMENT if the template calls raise_exception or cannot work on this
// input, TD_UNSUPPORTED, TD_TOO_LARGE at a limit, TD_CANCELLED or TD_OUT_OF_MEMORY. The output is
// then empty.
td_status td_jinja_render(const td_jinja *compiled, const td_jinja_input *input,
                          td_jinja_output *output, td_error *error);
void td_jinja_output_free(td_jinja_output *output);

#endif
