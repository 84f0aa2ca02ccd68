// The files of a checkpoint that its fingerprint covers besides the weights: the configs, the
// tokenizer's and those of sentence-transformers' modules.
#ifndef TD_MODEL_SETTING_FILES_H
#define TD_MODEL_SETTING_FILES_H

#include "engine/model/checkpoint/fingerprint.h"

// It starts zeroed.
typedef struct {
    json_t *names;              // an object, whose keys are those that exist, in order
    td_fingerprint_part *parts; // one for each
    json_t *modules;            // as td_read_module_files gives them
} td_setting_files;

// Free them even if this fails.
td_status td_setting_files_digest(td_setting_files *files, const char *folder, td_error *error);
void td_setting_files_free(td_setting_files *files);

td_status td_setting_files_check_unchanged(const td_setting_files *files, const char *folder,
                                           td_error *error);

#endif
