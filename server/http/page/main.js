// Chooses a model and a task, and runs the conversation.
import { call, stream } from "./api.js";
import { showLoad, showNoLoad } from "./load.js";
import { element, Reply } from "./reply.js";

const $ = (id) => document.getElementById(id);

const COMPLETION_TOKENS = 200; // a base model seldom stops by itself

const TASKS = {
  chat: {
    label: "Chat",
    hint: "Say something to the model.",
    placeholder: "Message",
    longest: "no limit",
    path: "v1/chat/completions",
    fields(text) {
      const system = $("system").value ? [{ role: "system", content: $("system").value }] : [];
      return { messages: [...system, ...messages, { role: "user", content: text }], logprobs: true };
    },
    read: ({ delta, logprobs }) => ({
      content: delta.content,
      reasoning: delta.reasoning_content,
      tokens: logprobs?.content ?? [],
    }),
  },
  generate: {
    label: "Complete",
    hint: "Begin a text, and the model continues it.",
    placeholder: "Once upon a time",
    longest: COMPLETION_TOKENS,
    path: "v1/completions",
    fields: (text) => ({ prompt: text, max_tokens: COMPLETION_TOKENS, logprobs: 0 }),
    read: ({ text, logprobs }) => ({
      content: text,
      tokens: logprobs?.tokens.map((token, i) => ({ token, logprob: logprobs.token_logprobs[i] })) ?? [],
    }),
  },
};

let models = [];
let messages = []; // of the chat so far
let running; // the AbortController of the reply that streams

// ---- The model and the task ----

// Keeps the choice, if it is still on offer.
function offer(select, options) {
  const chosen = select.value;

  select.replaceChildren(...options);
  if (options.some(({ value }) => value === chosen)) select.value = chosen;
  select.hidden = options.length === 0;
}

function tasksOf(model) {
  return Object.keys(TASKS).filter((name) => model?.tasks.includes(name));
}

function showTask() {
  const task = TASKS[$("task").value];

  $("hint").textContent = task?.hint ?? "This daemon serves no model that writes text.";
  $("text").placeholder = task?.placeholder ?? "";
  $("settings").elements.max_tokens.placeholder = task?.longest ?? "";
  $("system").hidden = task !== TASKS.chat;
  $("send").disabled = !task && !running;
}

function showModel() {
  const model = models.find(({ id }) => id === $("model").value);

  offer($("task"), tasksOf(model).map((name) => new Option(TASKS[name].label, name)));
  showTask();
}

async function listModels() {
  const { data } = await (await call("v1/models")).json();

  models = data.filter((model) => tasksOf(model).length > 0);
  offer($("model"), models.map(({ id }) => new Option(id, id)));
  showModel();
}

async function watchDaemon() {
  for (let listed; ; await new Promise((resolve) => setTimeout(resolve, 1000))) {
    if (document.hidden && listed) continue;
    try {
      const served = await showLoad();
      if (served !== listed) await listModels();
      listed = served;
    } catch (error) {
      showNoLoad();
      if (!listed) $("hint").textContent = error.message;
    }
  }
}

// ---- The conversation ----

function showPanel(isShown) {
  $("show-panel").setAttribute("aria-expanded", isShown);
}

function settings() {
  const given = [...new FormData($("settings"))].filter(([, value]) => value !== "");
  return Object.fromEntries(given.map(([name, value]) => [name, Number(value)]));
}

function setRunning(controller) {
  running = controller;
  $("send").textContent = running ? "Stop" : "Send";
  $("turns").setAttribute("aria-busy", Boolean(running));
}

// Returns a note on how the reply ended, unless the model ended it.
async function receive(reply, task, text, signal) {
  const fields = { model: $("model").value, ...task.fields(text), ...settings() };
  let note;

  try {
    for await (const { choices } of stream(task.path, fields, signal)) {
      for (const choice of choices) {
        reply.add(task.read(choice));
        if (choice.finish_reason === "length") note = "reached its limit";
      }
    }
    return note;
  } catch (error) {
    if (signal.aborted) return "stopped";
    $("problem").textContent = error.message;
    return "failed";
  }
}

async function send(task, text) {
  const isChat = task === TASKS.chat;
  const reply = new Reply(isChat ? "" : text);
  const nodes = isChat ? [element("p", "message", text), reply.node] : [reply.node];
  const conversation = messages; // Clear starts another

  $("text").value = $("problem").textContent = "";
  $("turns").append(...nodes);
  $("scroller").scrollTop = 0;
  setRunning(new AbortController());
  const note = await receive(reply, task, text, running.signal);
  setRunning(null);
  reply.showFigures(note);

  if (note && reply.isEmpty) {
    // Nothing came of it, so the text goes back to be sent again.
    nodes.forEach((node) => node.remove());
    $("text").value = text + $("text").value;
  } else if (isChat) {
    conversation.push(
      { role: "user", content: text },
      { role: "assistant", content: reply.content, reasoning_content: reply.reasoning || null },
    );
  }
}

$("composer").onsubmit = (event) => {
  const task = TASKS[$("task").value];

  event.preventDefault();
  if (running) {
    running.abort();
  } else if (!$("settings").checkValidity()) {
    showPanel(true);
    $("settings").reportValidity();
  } else if (task && $("text").value.trim()) {
    send(task, $("text").value);
  }
};

$("text").onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    if (!running) $("composer").requestSubmit();
  }
};

document.onkeydown = (event) => {
  if (event.key === "Escape") {
    running?.abort();
    showPanel(false);
  }
};

$("clear").onclick = () => {
  running?.abort();
  messages = [];
  $("turns").replaceChildren();
  $("problem").textContent = "";
  $("text").focus();
};

$("model").onchange = () => {
  $("task").value = ""; // each model starts with what it does best
  showModel();
};
$("task").onchange = showTask;
$("show-panel").onclick = () => showPanel($("show-panel").getAttribute("aria-expanded") !== "true");

watchDaemon();
