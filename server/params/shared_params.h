// The parameters that several methods take, or that RPC and HTTP both do.
#ifndef TD_SERVER_SHARED_PARAMS_H
#define TD_SERVER_SHARED_PARAMS_H

#include "server/params/param.h"

#define TD_SPECIAL_HELP "false reads <|endoftext|> in the text as plain characters"
#define TD_ADD_SPECIAL_HELP "false leaves out the tokens that the tokenizer adds around a text"

extern const td_param td_call_params[1];      // those that every method takes
extern const td_param td_job_params[2];       // those that every call on a model takes
extern const td_param td_sampling_params[15]; // those of a td_generate that HTTP takes too
extern const td_param td_detokenize_params[1];

#endif
