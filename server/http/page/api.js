// Calls the daemon's routes, and asks for a token when it wants one.

const dialog = document.querySelector("#sign-in");
const field = document.querySelector("#token");
let token = sessionStorage.getItem("token");
let asking; // all the calls that were refused wait for one answer

function askForToken() {
  asking ??= new Promise((resolve) => {
    document.querySelector("#wrong-token").hidden = !token;
    field.value = "";
    dialog.onclose = () => {
      token = field.value.trim();
      sessionStorage.setItem("token", token);
      asking = null;
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

// A header is a string of bytes.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

// Paths are relative, so that a proxy can serve the page under any prefix.
export async function call(path, options = {}) {
  for (;;) {
    const shown = token;
    const headers = shown ? { Authorization: `Bearer ${asBytes(shown)}` } : {};
    const response = await fetch(path, { ...options, headers }).catch(() => {
      throw new Error("The daemon does not answer.");
    });
    if (response.ok) return response;
    if (response.status !== 401) {
      const body = await response.json().catch(() => null);
      throw new Error(body?.error?.message ?? `The request got the status ${response.status}.`);
    }
    if (token === shown) await askForToken();
  }
}

// Yields the events of a streamed reply.
export async function* stream(path, fields, signal) {
  const body = JSON.stringify({ ...fields, stream: true });
  const response = await call(path, { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();

  for (let unfinished = ""; ; ) {
    const { value } = await reader.read().catch(() => ({}));
    if (value === undefined) throw new Error("The connection ended before the reply did.");

    const blocks = (unfinished + value).split("\n\n");
    unfinished = blocks.pop();
    for (const block of blocks) {
      if (block === "data: [DONE]") return;
      const event = JSON.parse(block.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}
