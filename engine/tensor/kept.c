// A client's names for its tensors.
#include "engine/tensor/session.h"

bool td_is_weight_name(td_text name)
{
    return name.size > 0 && memchr(name.data, ':', name.size);
}

td_status td_check_name(td_text name, td_error *error)
{
    if (name.size == 0 || name.size > TD_MAX_NAME_BYTES) {
        return td_fail(error, TD_INVALID_ARGUMENT, "a name has %s bytes, expected 1 to %d",
                       td_count_text((int64_t)name.size).text, TD_MAX_NAME_BYTES);
    }
    if (td_is_weight_name(name)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the name '%.*s' has a colon, which is for models' read-only weights",
                       TD_NAME_TEXT(name));
    }
    return TD_OK;
}

td_status td_session_read(td_session *session, td_tensor *tensor, td_text name, td_error *error)
{
    const td_kept *kept = td_names_find(&session->kept, name);

    if (!kept) {
        return td_is_weight_name(name)
                   ? td_session_read_weight(session, tensor, name, error)
                   : td_fail(error, TD_NOT_FOUND, "this connection has no tensor named '%.*s'",
                             TD_NAME_TEXT(name));
    }
    if (kept->failure != TD_OK) {
        return td_fail(error, kept->failure, "%s",
                       kept->message ? kept->message : "the call that made an input failed");
    }
    session->work.unchecked |= kept->awaits_check > session->fault_checks;
    *tensor = kept->tensor;
    return TD_OK;
}

static uint64_t bytes_of_name(td_text name)
{
    return sizeof(td_kept) + name.size + TD_BLOCK_OVERHEAD;
}

static td_status find_or_add(td_session *session, td_kept **kept, td_text name, td_error *error)
{
    td_tensor_device *device = session->device;

    *kept = td_names_find(&session->kept, name);
    if (*kept) {
        return TD_OK;
    }
    TD_TRY(td_check_name(name, error));
    if (session->kept.count >= device->memory.limits.names) {
        return td_fail(error, TD_OUT_OF_MEMORY,
                       "this connection has %s tensors, the limit (max_tensors); free some",
                       td_count_text((int64_t)session->kept.count).text);
    }
    TD_TRY(td_session_charge(session, bytes_of_name(name), error));
    *kept = td_names_add(&session->kept, name, sizeof(td_kept));
    if (!*kept) {
        td_session_refund(session, bytes_of_name(name));
        return td_fail_memory(error);
    }
    device->info.tensors++;
    return TD_OK;
}

td_status td_session_claim(td_session *session, td_kept **claimed, td_text name, td_error *error)
{
    TD_TRY(find_or_add(session, claimed, name, error));
    if ((*claimed)->claimed) {
        return td_fail(error, TD_INVALID_ARGUMENT, "keep has the name '%.*s' twice",
                       TD_NAME_TEXT(name));
    }
    (*claimed)->claimed = true;
    return TD_OK;
}

// With no error, it clears the mark.
static void set_failure(td_session *session, td_kept *kept, const td_error *error)
{
    td_session_free_message(session, kept->message);
    kept->failure = error ? error->status : TD_OK;
    kept->message = error ? td_session_new_message(session, error) : NULL;
    kept->claimed = false;
}

void td_session_bind(td_session *session, td_kept *kept, const td_tensor *tensor, td_block *block)
{
    set_failure(session, kept, NULL);
    td_block_free(&kept->block, &session->account);
    kept->tensor = *tensor;
    kept->block = *block;
    kept->awaits_check = session->work.unchecked ? session->fault_checks + 1 : 0;
    *block = (td_block){0};
}

// A name that cannot be made has no value either, so nothing stale can be read under it.
void td_session_fail_tensor(td_session *session, td_text name, const td_error *error)
{
    td_error ignored;
    td_kept *kept;

    if (find_or_add(session, &kept, name, &ignored) == TD_OK) {
        set_failure(session, kept, error);
    }
}

typedef struct {
    td_session *session;
    const td_error *error;
} late_error;

static void fail_if_unchecked(void *item, void *context)
{
    td_kept *kept = item;
    const late_error *late = context;

    if (kept->awaits_check > late->session->fault_checks) {
        td_block_free(&kept->block, &late->session->account);
        kept->tensor = (td_tensor){0};
        set_failure(late->session, kept, late->error);
    }
}

void td_session_fail_unchecked(td_session *session, const td_error *error)
{
    td_names_each(&session->kept, fail_if_unchecked, &(late_error){session, error});
}

void td_session_restore(td_session *session, td_kept *kept)
{
    set_failure(session, kept, NULL);
    if (!kept->tensor.data) {
        td_session_forget(session, kept);
    }
}

static void release(void *item, void *context)
{
    td_kept *kept = item;
    td_session *session = context;

    td_block_free(&kept->block, &session->account);
    td_session_free_message(session, kept->message);
    td_session_refund(session, bytes_of_name(kept->named.name));
    session->device->info.tensors--;
}

void td_session_forget(td_session *session, td_kept *kept)
{
    release(kept, session);
    td_names_remove(&session->kept, kept);
}

void td_session_forget_tensors(td_session *session)
{
    td_names_clear(&session->kept, release, session);
}
