// Shows the daemon's load, from /metrics.
import { call } from "./api.js";
import { whole } from "./reply.js";

const rates = Array(60).fill(0);
let previous;

function show(id, text) {
  document.getElementById(id).textContent = text;
}

function samples(metrics, name) {
  const lines = metrics.matchAll(new RegExp(`^tensord_${name}\\{(.*)\\} (\\S+)$`, "gm"));
  return Array.from(lines, ([, labels, value]) => ({ labels, value: Number(value) }));
}

function showRate(generated) {
  const time = performance.now();

  if (previous && generated >= previous.generated) {
    rates.shift();
    rates.push((1000 * (generated - previous.generated)) / (time - previous.time));
  }
  previous = { time, generated };

  const top = Math.max(...rates, 1);
  const points = rates.map((rate, x) => `${x},${19 - (18 * rate) / top}`);
  document.querySelector("#history").setAttribute("points", `-1,21 -1,19 ${points.join(" ")} 60,21`);
  show("rate", whole(rates.at(-1)));
}

// Returns a text that changes when the models do.
export async function showLoad() {
  const metrics = await (await call("metrics")).text();
  const total = (name) => samples(metrics, name).reduce((sum, { value }) => sum + value, 0);
  const devices = samples(metrics, "device_info").map(({ labels }) => labels.split('"')[1]);

  show("devices", devices.join(", "));
  show("calls", `${whole(total("running_calls"))}, ${whole(total("queued_calls"))}`);
  show("cache", `${whole((100 * total("kv_memory_used_bytes")) / (total("kv_memory_bytes") || 1))}%`);
  showRate(total("generated_tokens_total"));
  return JSON.stringify(samples(metrics, "model_info"));
}

export function showNoLoad() {
  show("devices", "no answer");
  for (const id of ["rate", "calls", "cache"]) show(id, "–");
}
