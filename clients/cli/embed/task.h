// What `tensorctl embed` does with each document.
#ifndef TD_CLI_EMBED_TASK_H
#define TD_CLI_EMBED_TASK_H

#include "clients/cli/bulk/run.h"

// With the settings' `other_output`, the vectors go into that .npy file, and the records are its
// index. Else each goes into its record's field `also_into`. Returns the status to exit with.
int td_embed_corpus(const td_run_settings *given, const tensord_embed_options *options);

#endif
