// Coloured tokens, and the card of one token's alternatives.

// The least probability of the colours p1 to p4, as in the legend.
const PROBABILITY_STEPS = [0.05, 0.2, 0.5, 0.9];

const tokenOfNode = new WeakMap();

function renderToken(token) {
  const step = PROBABILITY_STEPS.filter((least) => token.probability >= least).length;
  const node = element("span", { className: `token p${step}` }, token.text);
  node.classList.toggle("drafted", token.drafted);
  node.classList.toggle("line-end", token.text.startsWith("\n"));
  tokenOfNode.set(node, token);
  return node;
}

function renderCandidate([text, probability], picked) {
  const percent = 100 * probability;
  const bar = element("span", { className: "bar" });
  bar.style.width = `${Math.max(percent, 3)}%`;
  return element(
    "div",
    { className: picked ? "candidate picked" : "candidate" },
    element("code", {}, JSON.stringify(text)),
    bar,
    element("span", {}, percent < 0.1 ? "<0.1%" : `${percent.toFixed(1)}%`),
  );
}

class TokenCard {
  card = byId("token-card");
  node = null;

  constructor() {
    // A tap raises this event too.
    document.addEventListener("mouseover", (event) => this.show(event.target));
    byId("scroller").addEventListener("scroll", () => this.show(null));
  }

  show(node) {
    const token = tokenOfNode.get(node);
    this.node?.classList.remove("chosen");
    this.node = token ? node : null;
    this.card.hidden = !token;
    if (!token) return;

    node.classList.add("chosen");
    const picked = [token.text, token.probability];
    const candidates = [picked, ...token.alternatives].sort((a, b) => b[1] - a[1]);
    this.card.replaceChildren(
      ...candidates.map((candidate) => renderCandidate(candidate, candidate === picked)),
      element("p", {}, token.drafted ? "Drafted, then confirmed" : "Computed alone"),
    );
    this.placeBeside(node.getBoundingClientRect());
  }

  placeBeside({ left, top, bottom }) {
    const gap = 8;
    const { offsetWidth: width, offsetHeight: height, style } = this.card;
    const fitsBelow = bottom + height + 2 * gap < innerHeight;
    style.left = `${Math.max(gap, Math.min(left, innerWidth - width - gap))}px`;
    style.top = `${fitsBelow ? bottom + gap : Math.max(gap, top - height - gap)}px`;
  }
}

