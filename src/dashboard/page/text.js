// Figures as text, and the one way that text gets into the page.

const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

const NO_SAMPLE = "–";

function formatCount(count) {
  return (count < 100_000 ? whole : compact).format(count);
}

function formatMillis(millis) {
  if (millis === undefined) return NO_SAMPLE;
  const [size, unit] = millis < 0.9995 ? [millis * 1000, "µs"] : millis < 999.5 ? [millis, "ms"] : [millis / 1000, "s"];
  return `${size.toFixed(size < 9.95 ? 1 : 0)} ${unit}`;
}

function plural(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

// Leaves equal text alone, so that a selection survives and a screen reader stays quiet.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function setFigure(element, text) {
  setText(element, text);
  element.classList.toggle("zero", text === "0" || text === NO_SAMPLE);
}

function byId(id) {
  return document.getElementById(id);
}

function fromTemplate(id) {
  return byId(id).content.firstElementChild.cloneNode(true);
}
