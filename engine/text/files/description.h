// Reads a checkpoint's tokenizer files, in whichever form it has them, into one description.
#ifndef TD_TEXT_FILES_DESCRIPTION_H
#define TD_TEXT_FILES_DESCRIPTION_H

#include "engine/text/files/settings.h"
#include "engine/text/files/token_lists.h"

typedef struct {
    const char *files;    // their names, for messages
    json_t *json;         // a tokenizer.json, with the changes that the settings ask for
    td_token_lists lists; // its model's vocabulary and merges, which are empty in `json`
    td_tokenizer_settings settings;
} td_tokenizer_description;

// Fills a zeroed description. Free it even after a failure. `config` is the model's, or NULL. It
// fails with TD_NOT_FOUND if the folder has no tokenizer.
td_status td_description_read(td_tokenizer_description *description, const char *folder,
                              const json_t *config, td_error *error);
void td_description_free(td_tokenizer_description *description);

#endif
