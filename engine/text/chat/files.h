// Finds a checkpoint's chat templates, wherever transformers would.
#ifndef TD_CHAT_FILES_H
#define TD_CHAT_FILES_H

#include "proto/core/gguf.h"

typedef enum {
    TD_DEFAULT_TEMPLATE,
    TD_TOOL_TEMPLATE, // takes the default's place in a chat that has tools
    TD_TEMPLATE_USES,
} td_template_use;

// It starts zeroed. A template that the checkpoint lacks has no data.
typedef struct {
    td_text texts[TD_TEMPLATE_USES];
    const char *file; // of the first, for messages
} td_template_sources;

// Free the sources even if these fail.
td_status td_template_sources_find(td_template_sources *sources, const char *folder,
                                   td_error *error);
td_status td_template_sources_in_gguf(td_template_sources *sources, const td_gguf *file,
                                      td_error *error);
void td_template_sources_free(td_template_sources *sources);

// `given` is the path of a file, or else a template itself, as its Jinja tags show. The source is
// new, for td_file_free.
td_status td_template_resolve(td_text *source, td_text given, td_error *error);

#endif
