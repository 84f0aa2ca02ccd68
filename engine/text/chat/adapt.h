// Says in a template's own terms what it has no way to say.
#ifndef TD_CHAT_ADAPT_H
#define TD_CHAT_ADAPT_H

#include "engine/text/chat/request.h"
#include "engine/text/chat/template.h"

// Rewrites the request's messages, and renders them. The caller frees the output.
td_status td_chat_render(td_jinja_output *output, td_chat_request *request,
                         const td_chat_template *template, td_error *error);

#endif
