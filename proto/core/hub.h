// Where the Hugging Face cache keeps a model. tensorctl writes there, and the daemon reads.
#ifndef TD_CORE_HUB_H
#define TD_CORE_HUB_H

#include <stdbool.h>

#include "proto/core/status.h"

// Where a checkpoint may keep its chat templates.
#define TD_CHAT_TEMPLATE_FILE "chat_template.jinja"
#define TD_TOOL_TEMPLATE_FILE "additional_chat_templates/tool_use.jinja"

// Whether `id` has the form NAME or OWNER/NAME, and then perhaps a colon and a tag.
bool td_hub_is_id(const char *id);

// The tag, which chooses among a model's GGUF files. NULL if there is none, or if this is no id.
const char *td_hub_tag(const char *id);

// The folder that holds the model's blobs/, refs/ and snapshots/, whether or not it exists yet.
// The caller frees it with td_free.
td_status td_hub_folder(char **folder, const char *id, td_error *error);

#endif
