// A rule's last 60 seconds as stacked bars, in a box of 60 by 100.

// A limit further above the traffic than this would flatten the bars, so it is only named.
const MAX_HEADROOM = 5;

class Chart {
  #figure;
  #rule;
  #pointedSecond = null;

  constructor(figure) {
    this.#figure = figure;
    const svg = figure.querySelector("svg");
    svg.addEventListener("pointermove", (event) => {
      const { left, width } = svg.getBoundingClientRect();
      this.#point(Math.max(0, Math.min(59, Math.floor((60 * (event.clientX - left)) / width))));
    });
    svg.addEventListener("pointerleave", () => this.#point(null));
  }

  #point(second) {
    this.#pointedSecond = second;
    this.draw(this.#rule);
  }

  draw(rule) {
    this.#rule = rule;
    const { pass, block, exception, cancelled, would_block } = rule.each_second;
    const limit = rule.calls_per_second;
    const peak = Math.max(...pass.map((passed, i) => passed + block[i]));
    const tallest = Math.max(peak, ...exception.map((failed, i) => failed + cancelled[i]));
    const hasLine = limit !== null && (tallest === 0 || limit <= tallest * MAX_HEADROOM);
    const top = Math.max(tallest, hasLine ? limit : 0, 1) * 1.04;
    const y = (calls) => (100 - (100 * calls) / top).toFixed(1);

    const bars = (counts, base) =>
      counts
        .map((count, i) => (count ? `M${i + 0.1} ${y(base(i))}h.8V${y(base(i) + count)}h-.8z` : ""))
        .join("");
    // Calls that failed, were cancelled or would be blocked had passed, so they cover part of that bar.
    this.#setPath("pass", bars(pass, () => 0));
    this.#setPath("exception", bars(exception, () => 0));
    this.#setPath("cancelled", bars(cancelled, (i) => exception[i]));
    this.#setPath("would_block", bars(would_block, (i) => pass[i] - would_block[i]));
    this.#setPath("block", bars(block, (i) => pass[i]));
    this.#setPath("limit", hasLine ? `M0 ${y(limit)}H60` : "");

    const [left, right] = this.#figure.querySelector("figcaption").children;
    const isPointed = this.#pointedSecond !== null;
    const summary = peak ? `peak ${formatCount(peak)}/s` : "no calls";
    setText(left, isPointed ? describeSecond(rule, this.#pointedSecond) : summary);
    setText(right, isPointed ? "" : describeLimit(rule, hasLine));
  }

  #setPath(series, shape) {
    const path = this.#figure.querySelector(`path.${series}`);
    if (path.getAttribute("d") !== shape) path.setAttribute("d", shape);
  }
}

function describeLimit({ calls_per_second: limit, per_key }, hasLine) {
  if (limit === null) return per_key ? "all keys together" : "";
  const text = `${per_key ? "overall " : ""}limit ${formatCount(limit)}/s`;
  return hasLine ? text : `${text} ↑`;
}

function describeSecond({ each_second }, second) {
  const words = { pass: "passed", block: "blocked", exception: "failed", cancelled: "cancelled", would_block: "would block" };
  const counts = Object.entries(words)
    .filter(([series]) => series === "pass" || each_second[series][second] > 0)
    .map(([series, word]) => `${formatCount(each_second[series][second])} ${word}`);
  return `${second === 59 ? "now" : `${59 - second} s ago`}: ${counts.join(", ")}`;
}
