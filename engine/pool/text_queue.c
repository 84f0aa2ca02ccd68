// Round robin on two levels: among users, and among the clients of each.
#include "engine/pool/text_queue.h"

#include "proto/core/alloc.h"

// A user, whose members are clients, or a client, whose members are its waiting tasks.
typedef struct td_text_client group;

struct td_text_client {
    td_link link;
    td_link members;
    group *user; // NULL in a user
    uint64_t id;
    int threads;
};

static group *group_at(const td_link *link)
{
    return TD_CONTAINER_OF(link, group, link);
}

static group *find(const td_link *list, uint64_t id)
{
    TD_LIST_EACH (link, list) {
        if (group_at(link)->id == id) {
            return group_at(link);
        }
    }
    return NULL;
}

// NULL if memory is short.
static group *find_or_add(td_link *list, uint64_t id, group *user)
{
    group *found = find(list, id);

    if (!found && (found = TD_NEW(group, 1))) {
        *found = (group){.user = user, .id = id};
        td_list_init(&found->members);
        td_list_append(list, &found->link);
    }
    return found;
}

static void drop_if_idle(group *idle)
{
    while (idle && idle->threads == 0 && td_list_is_empty(&idle->members)) {
        group *user = idle->user;

        td_list_remove(&idle->link);
        td_free(idle);
        idle = user;
    }
}

void td_text_queue_init(td_text_queue *queue, int threads)
{
    td_list_init(&queue->users);
    queue->threads = threads;
}

td_status td_text_queue_add(td_text_queue *queue, td_task *task, td_error *error)
{
    group *user = find_or_add(&queue->users, task->job->identity, NULL);
    group *client = user ? find_or_add(&user->members, task->job->client, user) : NULL;

    if (!client) {
        drop_if_idle(user);
        return td_fail_memory(error);
    }
    td_list_append(&client->members, &task->text_link);
    return TD_OK;
}

bool td_text_queue_withdraw(td_text_queue *queue, td_task *task)
{
    if (td_list_is_empty(&task->text_link)) {
        return false;
    }
    td_list_remove(&task->text_link);
    drop_if_idle(find(&find(&queue->users, task->job->identity)->members, task->job->client));
    return true;
}

static group *next_client(const td_text_queue *queue, const group *user)
{
    if (user->threads == queue->threads - 1) {
        return NULL;
    }
    TD_LIST_EACH (link, &user->members) {
        group *client = group_at(link);

        if (client->threads < queue->threads - TD_RESERVED_TEXT_THREADS &&
            !td_list_is_empty(&client->members)) {
            return client;
        }
    }
    return NULL;
}

static void give_thread(group *taker, td_link *list)
{
    taker->threads++;
    td_list_remove(&taker->link);
    td_list_append(list, &taker->link);
}

td_task *td_text_queue_take(td_text_queue *queue, td_text_client **client)
{
    TD_LIST_EACH (link, &queue->users) {
        group *user = group_at(link);

        if ((*client = next_client(queue, user))) {
            td_task *task = TD_CONTAINER_OF((*client)->members.next, td_task, text_link);

            td_list_remove(&task->text_link);
            give_thread(*client, &user->members);
            give_thread(user, &queue->users);
            return task;
        }
    }
    return NULL;
}

void td_text_queue_done(td_text_client *client)
{
    client->threads--;
    client->user->threads--;
    drop_if_idle(client);
}
