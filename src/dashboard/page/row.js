// One rule's row.

const FAILING_SHARE = 0.05;
// Higher, because clients also disconnect from a healthy backend.
const UNANSWERED_SHARE = 0.5;
const BREAKER_WORDS = { closed: "breaker closed", open: "breaker open", half_open: "breaker probing" };

function isBreakerTripped(rule) {
  return rule.breaker !== null && rule.breaker !== "closed";
}

// A stream that a client closes is cancelled too, but it had a response, and so a latency sample.
function isTimingOut({ last_minute: { pass, cancelled }, latency_ms }) {
  const unansweredCount = Math.min(cancelled, pass - (latency_ms?.samples ?? 0));
  return unansweredCount > 0 && unansweredCount >= pass * UNANSWERED_SHARE;
}

// The worst that is true of the rule. It looks at the whole minute, so that it does not flicker.
function stateOf(rule) {
  const { pass, block, exception, would_block } = rule.last_minute;
  const failsOften = exception > 0 && exception >= pass * FAILING_SHARE;
  if (failsOften || isTimingOut(rule) || isBreakerTripped(rule) || rule.store?.state === "down") return "failing";
  if (block > 0) return "blocking";
  if (would_block > 0) return "trial";
  return pass + rule.in_flight + rule.waiting > 0 ? "passing" : "idle";
}

function describeState(state, { pass, block }) {
  if (state === "trial") return ""; // The dry run's own badge says it.
  if (state !== "blocking") return state;
  const percent = (100 * block) / (pass + block);
  return `blocking ${percent < 1 ? "<1" : Math.floor(percent)}%`;
}

function describeDryRun({ dry_run, last_minute }) {
  if (dry_run === null) return "";
  const label = dry_run === "all" ? "dry run" : "part dry run";
  return `${label}: would block ${formatCount(last_minute.would_block)}`;
}

function describeStore(store) {
  if (store === null) return "";
  const label = store.state === "down" ? "⚠ shared: store down" : "shared";
  return store.faults ? `${label}, ${plural(store.faults, "fault")}` : label;
}

function describeOverflow({ max_keys, last_minute: { overflow } }) {
  if (overflow === 0 || max_keys === null) return "";
  const cause = `max_keys (${whole.format(max_keys)}) is reached`;
  return `⚠ ${cause}: ${plural(overflow, "call")} shared a quota with other keys. Raise it.`;
}

class Row {
  element = fromTemplate("rule");
  #chart = new Chart(this.element.querySelector("figure"));
  #fields = Object.fromEntries(
    [...this.element.querySelectorAll("[data-show]")].map((field) => [field.dataset.show, field]),
  );

  show(rule) {
    const fields = this.#fields;
    this.element.dataset.state = rule.state;
    for (const name of ["name", "rule"]) setText(fields[name], rule[name]);
    setText(fields.route, rule.route === "*" ? "every request" : rule.route);
    fields.rule.title = rule.rule;
    for (const name of ["pass", "block", "exception", "cancelled"]) {
      setFigure(fields[name], formatCount(rule.last_minute[name]));
      fields[name].title = `${whole.format(rule.total[name])} since the rule was made`;
    }
    for (const name of ["in_flight", "waiting"]) setFigure(fields[name], formatCount(rule[name]));
    for (const name of ["p50", "p90", "p99"]) setFigure(fields[name], formatMillis(rule.latency_ms?.[name]));
    setText(fields.overflow, describeOverflow(rule));
    this.#showBadges(rule);
    this.#showQuotas(rule);
    this.#chart.draw(rule);
  }

  #showBadges(rule) {
    const { state, breaker, store, dry_run, keys } = this.#fields;
    setText(state, describeState(rule.state, rule.last_minute));
    setText(breaker, BREAKER_WORDS[rule.breaker] ?? "");
    breaker.classList.toggle("alarm", isBreakerTripped(rule));
    setText(store, describeStore(rule.store));
    store.classList.toggle("alarm", rule.store?.state === "down");
    setText(dry_run, describeDryRun(rule));
    setText(keys, rule.per_key ? plural(rule.keys_held, "key") : "");
  }

  #showQuotas({ quotas, waiting }) {
    const list = this.element.querySelector(".quotas");
    if (list.children.length !== quotas.length) {
      list.replaceChildren(...quotas.map(() => fromTemplate("quota")));
    }
    quotas.forEach(({ limit, quota, used, dry_run }, index) => {
      const [bar, label] = list.children[index].children;
      const share = quota ? Math.min(used / quota, 1) : 1;
      bar.className = `bar ${share < 0.9 ? "pass" : dry_run ? "would_block" : "block"}`;
      bar.firstChild.style.width = `${100 * share}%`;
      // Waiting calls count as used, and "14 of 10/s" would read as a broken limit.
      const [count, queue] = used > quota && waiting > 0 ? [quota, " + queue"] : [used, ""];
      setText(label, `${formatCount(count)} of ${limit.replace(/^\d+/, formatCount(quota))}${queue}`);
    });
  }
}
