// What a model needs in order to chat: its templates, and its checkpoint's sampling settings.
#ifndef TD_MODEL_CHAT_H
#define TD_MODEL_CHAT_H

#include "engine/model/model.h"
#include "engine/text/chat/files.h"
#include "engine/text/chat/template.h"

typedef struct td_model_chat {
    td_chat_template templates[TD_TEMPLATE_USES]; // one that it lacks is zeroed
    double temperature;
    double top_p;
    double min_p;
    double repetition_penalty;
    int64_t top_k;
} td_model_chat;

// Call it once the model is examined. `replacement` is a template to use in place of the
// checkpoint's, if it has data, and the load fails unless that works. With no template that works,
// the model is still served, and has a `chat_refusal`.
td_status td_model_open_chat(td_model *model, td_text replacement, td_error *error);
void td_model_chat_free(td_model_chat *chat);

const td_chat_template *td_model_chat_template(const td_model_chat *chat, bool has_tools);

// Puts the model's settings in the place of each TD_MODEL_DEFAULT.
void td_fill_chat_defaults(td_generate *call, const td_model_chat *chat);

// Whether the checkpoint of a model that is only open has a template, which may not work.
td_status td_model_has_template(bool *has_one, const td_model *model, td_error *error);

#endif
