// Looks for the names of models in a job's arguments.
#include "server/rpc/awaited_model.h"

#include "proto/wire/message.h"

static td_text if_awaited(td_engine *engine, td_text name)
{
    return td_engine_must_wait(engine, name) ? name : (td_text){0};
}

static td_text awaited_by_op(td_engine *engine, td_inputs inputs, td_given_attributes attributes)
{
    td_text found = {0};

    for (size_t i = 0; !found.data && i < attributes.count; i++) {
        const td_given_attribute *attribute = &attributes.items[i];

        if (attribute->form == TD_GIVEN_TEXT && td_text_equals(attribute->name, "model")) {
            found = if_awaited(engine, attribute->text);
        }
    }
    for (size_t i = 0; !found.data && i < inputs.count; i++) {
        if (inputs.items[i].form == TD_INPUT_NAME) {
            found = if_awaited(engine, td_model_of_weight(inputs.items[i].name));
        }
    }
    return found;
}

td_text td_awaited_model(td_engine *engine, const td_job *job)
{
    td_text found = {0};

    switch (job->kind) {
    case TD_JOB_EMBED:
    case TD_JOB_FORWARD:
        return if_awaited(engine, job->model);
    case TD_JOB_GET:
        return if_awaited(engine, td_model_of_weight(job->get.name));
    case TD_JOB_OP:
        return awaited_by_op(engine, job->op.inputs, job->op.attributes);
    case TD_JOB_GRAPH_DEFINE:
        for (size_t i = 0; !found.data && i < job->graph_define.nodes.count; i++) {
            const td_node *node = &job->graph_define.nodes.items[i];

            found = awaited_by_op(engine, node->inputs, node->attributes);
        }
        return found;
    default:
        return found;
    }
}
