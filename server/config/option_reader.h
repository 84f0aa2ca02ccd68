// Reads the settings. A flag overrides its TENSORD_* variable, which overrides its config key.
#ifndef TD_SERVER_OPTION_READER_H
#define TD_SERVER_OPTION_READER_H

#include <stdio.h>

#include "server/config/options.h"

// Reads the flags, the environment and the config file. Free the options even if it fails.
td_status td_options_read(td_options *options, int argc, char *const *argv, td_error *error);
void td_options_free(td_options *options);

void td_options_print_help(FILE *out);

#endif
