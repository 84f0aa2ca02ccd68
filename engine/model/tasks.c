// Which calls a model can serve.
#include <stdio.h>

#include "engine/model/model.h"

const char *const td_task_names[] = {
    [TD_TASK_GENERATE] = "generate", [TD_TASK_CHAT] = "chat",     [TD_TASK_SCORE] = "score",
    [TD_TASK_EMBED] = "embed",       [TD_TASK_RERANK] = "rerank",
};

uint32_t td_model_tasks(const td_model *model)
{
    const uint32_t any = 1u << TD_TASK_TOKENIZE;

    if (model->unet) {
        return 0;
    }
    if (model->shape.vector_width > 0) {
        return any | 1u << (model->embedder.reranks ? TD_TASK_RERANK : TD_TASK_EMBED);
    }
    return any | 1u << TD_TASK_GENERATE | 1u << TD_TASK_SCORE |
           (model->chat ? 1u << TD_TASK_CHAT : 0);
}

td_task_list td_list_tasks(const td_model *model)
{
    uint32_t left = td_model_tasks(model) & ~(1u << TD_TASK_TOKENIZE);
    td_task_list list = {""};

    for (size_t used = 0; left != 0;) {
        const char *name = td_task_names[__builtin_ctz(left)];

        left &= left - 1;
        used += (size_t)snprintf(list.text + used, sizeof list.text - used, "%s%s",
                                 used == 0   ? ""
                                 : left == 0 ? " and "
                                             : ", ",
                                 name);
    }
    return list;
}

td_status td_require_task(const td_model *model, td_model_task task, td_error *error)
{
    TD_TRY(td_require_language(model, error));
    if (task == TD_TASK_CHAT && model->chat_refusal.status != TD_OK) {
        return td_fail(error, TD_UNSUPPORTED, "%s cannot chat: %s", model->name,
                       model->chat_refusal.message);
    }
    if (!(td_model_tasks(model) >> task & 1)) {
        return td_fail(error, TD_UNSUPPORTED, "%s cannot %s; it can %s", model->name,
                       td_task_names[task], td_list_tasks(model).text);
    }
    return TD_OK;
}
