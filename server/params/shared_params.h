// The parameters that several methods take, or that RPC and HTTP both do.
#ifndef TD_SERVER_SHARED_PARAMS_H
#define TD_SERVER_SHARED_PARAMS_H

#include "server/params/param.h"

#define TD_SPECIAL_HELP "false reads <|endoftext|> in the text as plain characters"
#define TD_ADD_SPECIAL_HELP "false leaves out the tokens that the tokenizer adds around a text"

extern const td_param td_call_params[1];     // those that every method takes
extern const td_param td_job_params[2];      // those that every call on a model takes
extern const td_param td_steering_params[1]; // of a td_job that runs a decoder
extern const td_param td_detokenize_params[1];

// Of a td_generate. Generate takes the first two, and chat the first and the third.
extern const td_param td_sampling_params[8];
extern const td_param td_continuation_params[7];
extern const td_param td_chat_sampling_params[4];
extern const td_param td_constraint_params[3]; // both take these over RPC

// Of a td_conversation.
extern const td_param td_conversation_params[3];
extern const td_param td_tool_choice_params[2];       // for a chat
extern const td_param td_generation_prompt_params[1]; // for tokenizing

// All but the texts, whose names differ between interfaces.
extern const td_param td_embed_params[4];
extern const td_param td_rerank_params[3];

// `text` is the name of the argument that messages take the place of. `unfit` is that of one which
// was given and needs the text, or NULL.
td_status td_check_text_or_messages(const td_conversation *given, const char *text, bool has_text,
                                    const char *unfit, td_error *error);

#endif
