// The summary, the filters and the rows. Rules keep the registry's order, so that none moves.

const FEW_RULES = 2;
const MANY_RULES = 13;
// Beyond this a browser is slow to redraw each second. The filters still reach every rule.
const MAX_SHOWN = 500;

const stateButtons = [...byId("summary").children];
let rules = [];
let rows = new Map();
let chosenState = "all";

function showReport(report) {
  rules = report.rules.map((rule) => ({ ...rule, state: stateOf(rule) }));
  byId("fault").hidden = report.fault === null;
  setText(byId("fault").querySelector("pre"), report.fault ?? "");
  byId("warnings").hidden = report.warnings.length === 0;
  setText(byId("warnings"), report.warnings.join("\n"));
  byId("overview").hidden = rules.length === 0;
  document.body.dataset.size = rules.length <= FEW_RULES ? "few" : rules.length < MANY_RULES ? "some" : "many";
  showMap();
  showRules();
}

function inState(state) {
  return rules.filter((rule) => state === "all" || rule.state === state);
}

function showRules() {
  for (const button of stateButtons) {
    setFigure(button.firstChild, formatCount(inState(button.dataset.state).length));
    button.setAttribute("aria-pressed", button.dataset.state === chosenState);
  }

  const wanted = byId("filter").value.trim().toLowerCase();
  const matches = inState(chosenState).filter(({ name, route }) =>
    `${name} ${route}`.toLowerCase().includes(wanted),
  );
  const shown = matches.slice(0, MAX_SHOWN);
  rows = new Map(shown.map(({ name }) => [name, rows.get(name) ?? new Row()]));
  for (const rule of shown) rows.get(rule.name).show(rule);
  setChildren(byId("rules"), [...rows.values()].map((row) => row.element));
  setText(byId("notice"), describeOmissions(matches.length));
}

// Moves only what must move, so that the browser keeps its place on the page.
function setChildren(parent, children) {
  const kept = new Set(children);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

function describeOmissions(matches) {
  if (rules.length === 0) return "There are no rules, so every request goes through. Rules appear here as they are added.";
  if (matches === 0) return "No rule matches.";
  if (matches > MAX_SHOWN) return `These are the first ${MAX_SHOWN} of ${plural(matches, "rule")}. Filter to see others.`;
  return "";
}

// A square for each rule, to see them all without scrolling.
function showMap() {
  const map = byId("map");
  const mapped = rules.length >= MANY_RULES && rules.length <= MAX_SHOWN ? rules : [];
  map.hidden = mapped.length === 0;
  if (map.children.length !== mapped.length) {
    map.replaceChildren(...mapped.map(() => document.createElement("span")));
  }
  mapped.forEach(({ name, state }, index) => {
    map.children[index].dataset.state = state;
    map.children[index].title = name;
  });
}

function goToRule(name) {
  if (!rows.has(name)) {
    chosenState = "all";
    byId("filter").value = "";
    showRules();
  }
  rows.get(name).element.scrollIntoView();
}

byId("map").addEventListener("click", ({ target }) => target.title && goToRule(target.title));
byId("filter").addEventListener("input", showRules);
for (const button of stateButtons) {
  button.addEventListener("click", () => {
    chosenState = chosenState === button.dataset.state ? "all" : button.dataset.state;
    showRules();
  });
}
