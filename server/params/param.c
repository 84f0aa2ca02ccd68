// The check that every type of list shares.
#include "server/params/param.h"

td_status td_check_item_count(const char *name, size_t count, size_t max_items, td_error *error)
{
    if (max_items > 0 && count > max_items) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s has %s items, expected at most %s", name,
                       td_count_text((int64_t)count).text, td_count_text((int64_t)max_items).text);
    }
    return TD_OK;
}
