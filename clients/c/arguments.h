// What the methods share to turn their options into the arguments of a request.
#ifndef TD_CLIENT_ARGUMENTS_H
#define TD_CLIENT_ARGUMENTS_H

#include "clients/c/client.h"

// Copies the caller's options over the defaults in `ours`. A program that was built with an older
// header passes a shorter struct. A longer one is fine as long as it sets nothing that we lack.
tensord_status td_copy_options(void *ours, size_t our_size, const void *theirs,
                               tensord_error *error);
tensord_status td_read_conversation(tensord_conversation *ours, const tensord_conversation *theirs,
                                    tensord_error *error);

// MessagePack counts in 32 bits.
tensord_status td_check_length(tensord_prompt prompt, tensord_error *error);

td_record td_start_request(tensord_client *client, const char *method);

// Arguments at their defaults are left out, which keeps requests short.
void td_add_int(td_record *args, const char *name, int64_t value, int64_t fallback);
void td_add_real(td_record *args, const char *name, double value, double fallback);
void td_add_bool(td_record *args, const char *name, bool value, bool fallback);
void td_add_string(td_record *args, const char *name, const char *value);
void td_add_prompt(td_record *args, const char *name, tensord_prompt prompt);
void td_add_model(td_record *args, const char *model, int64_t timeout_ms, const char *cache_salt);
void td_add_steering(td_record *args, const tensord_steering *steering); // which may be NULL

// Its messages, its tools and its template's variables.
void td_add_conversation(td_record *args, const tensord_conversation *conversation);

// One that holds nothing is an empty text.
void td_pack_prompt(td_buffer *out, tensord_prompt prompt);

#endif
