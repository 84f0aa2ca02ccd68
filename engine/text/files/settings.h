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
    bool lowers_case;       // as sentence_bert_config.json asks

    // These are set by td_settings_apply.
    json_t *named_tokens; // maps bos_token and the like to a token's content
    bool adds_start_token;
    bool adds_end_token;
    bool splits_special_tokens;
    bool gives_types;
    bool truncates_start;
    size_t max_length; // SIZE_MAX if there is none
} td_tokenizer_settings;

// Fills zeroed settings. Free them even after a failure. `config` is the model's, or NULL.
td_status td_settings_read(td_tokenizer_settings *settings, const char *folder,
                           const json_t *config, td_error *error);
void td_settings_free(td_tokenizer_settings *settings);

// The name of the tokenizer.json to read, which fast_tokenizer_files can change.
const char *td_settings_tokenizer_file(const td_tokenizer_settings *settings);

// Changes a tokenizer.json as the settings ask. `is_own_file` is false if it only stands for
// older files.
td_status td_settings_apply(td_tokenizer_settings *settings, json_t *tokenizer, bool is_own_file,
                            td_error *error);

// Gives it the template of its class, if that has one. `ids` has the id of each added token.
td_status td_settings_apply_template(const td_tokenizer_settings *settings, json_t *tokenizer,
                                     const json_t *ids, td_error *error);

// The id of bos_token or the like, or -1.
int32_t td_settings_named_id(const td_tokenizer_settings *settings, const json_t *ids,
                             const char *name);

#endif
