// The files beside a tokenizer: tokenizer_config.json, special_tokens_map.json and
// added_tokens.json. Their keys have the effect that they have in transformers 5.
#ifndef TD_TEXT_FILES_SETTINGS_H
#define TD_TEXT_FILES_SETTINGS_H

#include "engine/text/files/classes.h"
#include "engine/text/files/special_tokens.h"
#include "proto/core/status.h"

typedef struct {
    td_token_files files;
    const td_tokenizer_class *class;
    const char *class_name; // as the checkpoint gives it, or NULL
    bool is_older_mistral;  // transformers would apply fix_mistral_regex

    // These are set by td_settings_apply.
    json_t *named_tokens; // maps bos_token and the like to a token's content
    bool adds_start_token;
    bool adds_end_token;
    bool splits_special_tokens;
} td_tokenizer_settings;

// Fills zeroed settings. Free them even after a failure. `config` is the model's, or NULL.
td_status td_settings_read(td_tokenizer_settings *settings, const char *folder,
                           const json_t *config, td_error *error);
void td_settings_free(td_tokenizer_settings *settings);

// The name of the tokenizer.json to read, which fast_tokenizer_files can change.
const char *td_settings_tokenizer_file(const td_tokenizer_settings *settings);

// Changes a tokenizer.json as the settings ask. `is_own_file` is false if it only stands for a
// vocab.json and a merges.txt.
td_status td_settings_apply(td_tokenizer_settings *settings, json_t *tokenizer, bool is_own_file,
                            td_error *error);

#endif
