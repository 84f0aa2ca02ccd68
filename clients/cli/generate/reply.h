// Prints a reply as it comes, and then how fast it came.
#ifndef TD_CLI_GENERATE_REPLY_H
#define TD_CLI_GENERATE_REPLY_H

#include "clients/cli/generate/settings.h"

typedef struct {
    tensord_client *client;
    tensord_call *call;
    double sent_at; // by td_seconds
    td_text echo;   // goes before the text
} td_reply_call;

// Returns the status to exit with, having reported any failure. Ctrl-C cancels the call.
int td_print_reply(const tensord_result **result, td_reply_call reply,
                   const td_reply_settings *given);

#endif
