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
    TD_PREFIX_METASPACE,  // as Llama has it, once for the text
    TD_PREFIX_WORD_MARKS, // a Metaspace that follows other splitters
} td_prefix_stage;

// The template that a class has, whatever its files say.
typedef enum {
    TD_FILES_TEMPLATE,
    TD_BERT_TEMPLATE,    // of cls_token and sep_token
    TD_ROBERTA_TEMPLATE, // of the same two
    TD_XLM_TEMPLATE,     // RoBERTa's, of bos_token and eos_token, with offsets as they are
} td_class_template;

typedef struct {
    const char *name;           // without "Fast"
    const char *model_types[2]; // that take this class unless their checkpoint names another
    const char *tokens[TD_TOKEN_ROLES]; // the defaults
    td_prefix_stage prefix_stage;
    td_class_template template;
    const char *model;     // the only type of model that the class is used for, or NULL for any
    bool gives_types;      // token_type_ids is among its model_input_names
    bool mask_takes_space; // before it, where the files give mask_token no flags
    bool rebuilds;         // added_tokens_decoder then replaces the added tokens of tokenizer.json
    const char *stages;    // as JSON, for files older than tokenizer.json. NULL if it takes none
} td_tokenizer_class;

// Either argument may be NULL. There is a class for every name.
const td_tokenizer_class *td_tokenizer_class_for(const char *name, const char *model_type);

// Whether the class is used only for this type of model, which may be NULL.
bool td_class_has_model(const td_tokenizer_class *class, const char *model);

#endif
