// What transformers' tokenizer classes add to a checkpoint's files.
#ifndef TD_TEXT_FILES_CLASSES_H
#define TD_TEXT_FILES_CLASSES_H

#include "proto/core/base.h"

// The tokens that every class has a name for, in the order in which transformers adds them.
enum {
    TD_BOS_TOKEN,
    TD_EOS_TOKEN,
    TD_UNK_TOKEN,
    TD_SEP_TOKEN,
    TD_PAD_TOKEN,
    TD_CLS_TOKEN,
    TD_MASK_TOKEN,
    TD_TOKEN_ROLES,
};

// The stage that the key add_prefix_space sets.
typedef enum {
    TD_PREFIX_IGNORED,
    TD_PREFIX_BYTE_LEVEL,
    TD_PREFIX_METASPACE,
} td_prefix_stage;

typedef struct {
    const char *name;           // without "Fast"
    const char *model_types[2]; // that take this class unless their checkpoint names another
    const char *tokens[TD_TOKEN_ROLES]; // the defaults
    td_prefix_stage prefix_stage;
    bool rebuilds;      // added_tokens_decoder then replaces the added tokens of tokenizer.json
    const char *stages; // as JSON, for a vocab.json with a merges.txt. NULL if it takes none
} td_tokenizer_class;

// Either argument may be NULL. There is a class for every name.
const td_tokenizer_class *td_tokenizer_class_for(const char *name, const char *model_type);

#endif
