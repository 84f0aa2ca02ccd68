// Where the Hugging Face cache keeps a model. tensorctl writes there, and the daemon reads.
#ifndef TD_CORE_HUB_H
#define TD_CORE_HUB_H

#include <stdbool.h>

#include "proto/core/status.h"

// Where a checkpoint may keep its chat templates.
#define TD_CHAT_TEMPLATE_FILE "chat_template.jinja"
#define TD_TOOL_TEMPLATE_FILE "additional_chat_templates/tool_use.jinja"

// Marks CACHE/blobs, where huggingface_hub keeps the files that models share.
#define TD_SHARED_BLOBS_MARKER ".huggingface-shared-blobs"

// Whether `id` has the form NAME or OWNER/NAME, and then perhaps a colon and a tag.
bool td_hub_is_id(const char *id);

// The tag, which chooses among a model's GGUF files. NULL if there is none, or if this is no id.
const char *td_hub_tag(const char *id);

// The folder that holds the model's blobs/, refs/ and snapshots/, whether or not it exists yet.
// The caller frees it with td_free.
td_status td_hub_folder(char **folder, const char *id, td_error *error);

// Turns the name of such a folder into the model's id, in place. NULL if it is no model's.
const char *td_hub_id_of_folder(char *name);

#endif
