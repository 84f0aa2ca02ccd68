// Every option, declared once. The table gives the flags, the variables, the config keys, --help
// and the limits that `info` lists.
#ifndef TD_SERVER_OPTION_TABLE_H
#define TD_SERVER_OPTION_TABLE_H

#include "server/config/options.h"

#define TD_MAX_OPTIONS 64
#define TD_MOST_MODELS 1024

typedef struct td_option td_option;

struct td_option {
    const char *name; // max_batch is the key; --max-batch and TENSORD_MAX_BATCH follow from it
    const char *placeholder;
    const char *help;
    const char *fallback; // as a user would write it
    const char *implied;  // by the flag alone; with none, the flag needs a value
    td_status (*set)(td_options *options, const td_option *option, const char *value,
                     td_error *error);

    // Copies the value that `set` has read. With it, the key NAME.MODEL sets it for one model.
    void (*copy_for_model)(td_model_settings *settings, const td_options *read);

    size_t offset; // in td_options
    uint64_t min;
    uint64_t max;
    bool repeats;
    bool takes_share; // of the host's memory, as in 15%
    bool is_limit;    // a uint64_t in td_limits
};

extern const td_option td_option_table[];
extern const size_t td_option_count;

// The option must have copy_for_model.
td_status td_option_set_for_model(td_options *options, const td_option *option, const char *model,
                                  const char *value, td_error *error);

uint64_t td_limit_value(const td_options *options, const td_option *limit);

#endif
