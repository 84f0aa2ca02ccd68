// One reply as it streams: its text, coloured by surprisal, and its speed. Whatever a model writes
// goes into text nodes.

const FULL_COLOUR = 8; // bits

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
export const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;

export function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// The space before a word stays plain.
function coloured(text, bits) {
  const space = /^ \S/.test(text) ? " " : "";
  const span = element("span", "token", text.slice(space.length));
  const chance = 100 * 2 ** -bits;

  span.title = `${bits.toFixed(1)} bits, a chance of ${digits.format(chance)}%`;
  span.style.setProperty("--surprise", Math.min(bits / FULL_COLOUR, 1));
  return space ? [space, span] : [span];
}

const totalBits = (tokens) => tokens.reduce((sum, { bits }) => sum + bits, 0);

export class Reply {
  node = document.querySelector("#reply").content.firstElementChild.cloneNode(true);
  content = "";
  reasoning = "";
  #unplaced = []; // tokens whose text has not come yet
  #count = 0;
  #bits = 0;
  #start = performance.now();
  #first; // the time of the first event with tokens, and their number
  #last;

  constructor(prompt = "") {
    this.node.querySelector(".answer").append(element("span", "prompt", prompt));
  }

  get isEmpty() {
    return this.#count === 0 && !this.content;
  }

  add({ content, reasoning, tokens }) {
    for (const { token, logprob } of tokens) {
      const bits = Math.max(-logprob / Math.LN2, 0);
      this.#unplaced.push({ token, bits });
      this.#bits += bits;
      this.#count++;
    }
    if (tokens.length > 0) {
      this.#last = performance.now();
      this.#first ??= { time: this.#last, count: this.#count };
    }
    if (reasoning) {
      this.reasoning += reasoning;
      this.node.querySelector("details").hidden = false;
      this.node.querySelector(".reasoning").append(this.#colour(reasoning));
    }
    if (content) {
      this.content += content;
      this.node.querySelector(".answer").append(this.#colour(content));
    }
    this.showFigures();
  }

  // Finds the tokens in the text. Those that are only parts of a character share what lies between
  // the others, and one with no text, such as a think tag, is passed over.
  #colour(text) {
    const spans = new DocumentFragment();
    let missed = [];
    let done = 0;

    for (const next of this.#unplaced) {
      const at = next.token ? text.indexOf(next.token, done) : -1;
      if (at < 0) {
        missed.push(next);
        continue;
      }
      if (at > done) spans.append(...coloured(text.slice(done, at), totalBits(missed)));
      spans.append(...coloured(next.token, next.bits));
      done = at + next.token.length;
      missed = [];
    }
    if (done < text.length) {
      spans.append(...coloured(text.slice(done), totalBits(missed)));
      missed = [];
    }
    this.#unplaced = missed;
    return spans;
  }

  showFigures(ending) {
    const first = this.#first;
    const seconds = first && (this.#last - first.time) / 1000;
    const figures = [
      `${whole(this.#count)} ${this.#count === 1 ? "token" : "tokens"}`,
      seconds && `${whole((this.#count - first.count) / seconds)} tokens a second`,
      first && `first in ${whole(first.time - this.#start)} ms`,
      first && `${(this.#bits / this.#count).toFixed(2)} bits a token`,
      ending,
    ];
    this.node.querySelector(".figures").textContent = figures.filter(Boolean).join(" · ");
  }
}
