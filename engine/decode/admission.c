// Hands out slots and pages, and takes them back.
#include "engine/decode/admission.h"

#include "proto/core/alloc.h"

void td_admission_init(td_admission *admission)
{
    *admission = (td_admission){.shares_prefixes = true, .releases = 1};
    td_kv_pool_init(&admission->pool);
    td_list_init(&admission->active);
    td_list_init(&admission->line);
    td_list_init(&admission->admitted);
}

td_status td_model_queue_open(td_model_queue *queue, td_admission *admission, td_capacity capacity,
                              int context, uint64_t page_bytes, td_error *error)
{
    const int pages_per_slot = td_pages_for(context);

    *queue = (td_model_queue){
        .capacity = capacity,
        .pages_per_slot = pages_per_slot,
        .page_tables = td_alloc_raw((size_t)capacity.slots * pages_per_slot, sizeof(int32_t)),
        .free_slots = TD_NEW(int32_t, capacity.slots),
    };
    td_list_init(&queue->waiting);
    td_list_init(&queue->in_active);
    td_list_init(&queue->in_line);
    TD_TRY(td_kv_view_open(&queue->view, &admission->pool, page_bytes, capacity.pages, error));
    if (!queue->page_tables || !queue->free_slots) {
        return td_fail_memory(error);
    }
    for (int slot = capacity.slots - 1; slot >= 0; slot--) {
        queue->free_slots[queue->free_slot_count++] = slot;
    }
    return TD_OK;
}

void td_model_queue_close(td_model_queue *queue)
{
    td_kv_view_close(&queue->view);
    td_free(queue->page_tables);
    td_free(queue->free_slots);
    td_free(queue->packing.entries);
}

// ---- Pages ----

static bool wants_to_run(const td_sequence *sequence)
{
    return !sequence->paused && !sequence->awaits_mask && sequence->planned < sequence->end;
}

static bool has_room(const td_sequence *sequence)
{
    return sequence->planned < sequence->table.count * TD_PAGE_POSITIONS;
}

// A position that yields an output is always run, so a hit leaves no result out. The search takes
// as long as the prefix, so one that has failed is not repeated until pages come back.
static bool give_pages(td_admission *admission, td_sequence *sequence)
{
    if (sequence->refused_at == admission->releases ||
        !td_page_table_fill(&sequence->table, TD_MIN(sequence->known, sequence->end),
                            sequence->first_output)) {
        sequence->refused_at = admission->releases;
        return false;
    }
    sequence->cached = sequence->table.shared * TD_PAGE_POSITIONS;
    sequence->planned = sequence->confirmed = sequence->cached;
    admission->running += !sequence->group || sequence->group->running++ == 0;
    return true;
}

// Steps run in order, and within one each layer writes its cache before it reads any. So a page can
// be used as soon as it is planned, once its tokens are known.
void td_share_pages(const td_admission *admission, td_sequence *sequence)
{
    const int ready = TD_MAX(TD_MIN(sequence->planned, sequence->known), sequence->confirmed);

    if (admission->shares_prefixes) {
        td_page_table_share(&sequence->table, TD_MIN(ready, sequence->cacheable));
    }
}

static void take_pages_back(td_admission *admission, td_sequence *sequence)
{
    if (sequence->table.count > 0) {
        td_share_pages(admission, sequence);
        td_page_table_clear(&sequence->table);
        admission->releases++;
        admission->running -= !sequence->group || --sequence->group->running == 0;
    }
}

static void preempt(td_admission *admission, td_sequence *sequence)
{
    take_pages_back(admission, sequence);
    if (!td_sequence_is_done(sequence)) {
        sequence->known = TD_MAX(sequence->known, sequence->planned + 1);
        sequence->first_output = TD_MAX(sequence->first_output, sequence->planned);
        sequence->was_preempted = true;
        admission->preemptions++;
    }
}

// Preempts newer sequences until there is a page for this one. One that has runs in flight is only
// held back, since their outputs are among the tokens that it must run again.
static bool grow(td_admission *admission, td_sequence *sequence)
{
    for (td_link *link = admission->admitted.previous; !td_page_table_grow(&sequence->table);
         link = link->previous) {
        td_sequence *newest = td_sequence_at(link);

        if (newest == sequence) {
            return false;
        }
        if (newest->in_flight > 0) {
            admission->giving_way = newest;
            return false;
        }
        if (newest->table.count > 0) {
            preempt(admission, newest);
        }
    }
    return true;
}

// The sequence that a model stood in line for may have been paused or removed since.
static void tidy_line(td_admission *admission)
{
    TD_LIST_EACH (link, &admission->line) {
        const td_model_queue *queue = TD_CONTAINER_OF(link, td_model_queue, in_line);

        if (!td_next_waiting(queue, queue->waiting.next)) {
            td_list_remove(link);
        }
    }
}

void td_admission_provide_pages(td_admission *admission)
{
    admission->is_dry = false;
    admission->giving_way = NULL;
    TD_LIST_EACH (link, &admission->admitted) {
        td_sequence *sequence = td_sequence_at(link);

        if (!wants_to_run(sequence) || has_room(sequence)) {
            continue;
        }
        if (sequence->table.count > 0) {
            admission->is_dry |= admission->giving_way || !grow(admission, sequence);
        } else {
            admission->is_dry = admission->is_dry || !give_pages(admission, sequence);
        }
    }
    tidy_line(admission);
}

bool td_admission_can_run(const td_admission *admission, const td_sequence *sequence)
{
    return wants_to_run(sequence) && has_room(sequence) && sequence != admission->giving_way;
}

// ---- Sequences come and go ----

// Each client has one sequence in each turn, so a flood from one delays another by one admission.
void td_admission_add(td_admission *admission, td_model_queue *queue, td_sequence *sequence)
{
    td_link *const head = &queue->waiting;
    td_link *place = head->previous;

    while (place != head && td_sequence_at(place)->client != sequence->client) {
        place = place->previous;
    }
    sequence->queue = queue;
    sequence->turn = TD_MAX(queue->turn, place == head ? 0 : td_sequence_at(place)->turn) + 1;
    sequence->slot = -1;
    sequence->table = (td_page_table){0};
    sequence->refused_at = 0;
    sequence->planned = sequence->in_flight = 0;
    sequence->stopped = sequence->was_preempted = false;
    admission->scoring += sequence->scores;

    do {
        place = place->next;
    } while (place != head && td_sequence_at(place)->turn <= sequence->turn);
    td_list_append(place, &sequence->link);
    if (td_list_is_empty(&queue->in_active)) {
        td_list_append(&admission->active, &queue->in_active);
    }
}

void td_admission_remove(td_admission *admission, td_sequence *sequence)
{
    td_model_queue *queue = sequence->queue;

    td_list_remove(&sequence->link);
    take_pages_back(admission, sequence);
    admission->scoring -= sequence->scores;
    admission->running -= sequence->texts && sequence->planned > 0;
    if (sequence->slot >= 0) {
        queue->free_slots[queue->free_slot_count++] = sequence->slot;
        sequence->slot = -1;
    }
    if (queue->free_slot_count == queue->capacity.slots && td_list_is_empty(&queue->waiting)) {
        td_list_remove(&queue->in_active);
        td_list_remove(&queue->in_line);
    }
}

void td_sequence_stop(td_sequence *sequence)
{
    sequence->end = sequence->planned;
    sequence->stopped = true;
}

void td_sequence_rewind(td_sequence *sequence, int end, int position)
{
    if (!sequence->stopped && sequence->confirmed == end) {
        sequence->planned = sequence->confirmed = position;
    }
}

bool td_sequence_is_done(const td_sequence *sequence)
{
    return sequence->planned == sequence->end && sequence->in_flight == 0;
}

td_sequence *td_next_waiting(const td_model_queue *queue, const td_link *link)
{
    while (link != &queue->waiting && !wants_to_run(td_sequence_at(link))) {
        link = link->next;
    }
    return link == &queue->waiting ? NULL : td_sequence_at(link);
}

// A sequence that does not fit holds up those behind it, or it could wait for ever. So its model
// holds up the others too, and they take turns from then on.
bool td_admit(td_admission *admission, td_sequence *sequence)
{
    td_model_queue *queue = sequence->queue;

    if (queue->free_slot_count == 0) {
        return false;
    }

    const int slot = queue->free_slots[queue->free_slot_count - 1];
    if (td_list_is_empty(&queue->in_line)) {
        td_list_append(&admission->line, &queue->in_line);
    }
    sequence->table = (td_page_table){
        .view = &queue->view,
        .pages = queue->page_tables + (size_t)slot * queue->pages_per_slot,
        .scope = sequence->scope,
        .tokens = sequence->tokens,
    };
    if (admission->is_dry || admission->line.next != &queue->in_line ||
        !give_pages(admission, sequence)) {
        return false;
    }
    td_list_remove(&queue->in_line);
    sequence->slot = slot;
    queue->free_slot_count--;
    queue->turn = TD_MAX(queue->turn, sequence->turn);
    td_list_remove(&sequence->link);
    td_list_append(&admission->admitted, &sequence->link);
    return true;
}

void td_leave_line(td_model_queue *queue)
{
    td_list_remove(&queue->in_line);
}

bool td_admission_is_starved(const td_admission *admission)
{
    const bool lacks_pages = admission->is_dry || !td_list_is_empty(&admission->line);
    const td_model_queue *checked = NULL;

    TD_LIST_EACH (link, &admission->admitted) {
        const td_sequence *sequence = td_sequence_at(link);
        const td_model_queue *queue = sequence->queue;

        if (!sequence->paused) {
            continue;
        }
        if ((lacks_pages && sequence->table.count > 0) ||
            (queue != checked && queue->free_slot_count == 0 &&
             td_next_waiting(queue, queue->waiting.next))) {
            return true;
        }
        checked = queue;
    }
    return false;
}
